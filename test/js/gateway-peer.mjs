// What a seller would write in place of the gateway or the paywall: @x402/express in front of the same API.
// Settings: PORT, FACILITATOR_URL, PAY_TO, UPSTREAM_URL.
import "./offline.mjs";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import { declareDiscoveryExtension } from "@x402/extensions/bazaar";
import { ExactStellarScheme } from "@x402/stellar/exact/server";
import express from "express";

const { PORT, FACILITATOR_URL, PAY_TO, UPSTREAM_URL } = process.env;
const network = "stellar:testnet";
const path = "/services/word-count/jobs";

const scheme = Object.assign(new ExactStellarScheme(), {
  defaultAssetTransferMethod: "default",
  paymentFlows: { default: { supported: ["authorization"], default: "authorization" } },
});
const server = new x402ResourceServer(new HTTPFacilitatorClient({ url: FACILITATOR_URL })).register(network, scheme);
const route = {
  accepts: { scheme: "exact", network, payTo: PAY_TO, price: "$0.01", maxTimeoutSeconds: 60 },
  description: "Counts the words in a text.",
  extensions: declareDiscoveryExtension({
    bodyType: "json",
    input: { text: "Hello, world." },
    inputSchema: { properties: { text: { type: "string", maxLength: 20000 } }, required: ["text"] },
    output: { example: { words: 2 } },
  }),
};

express()
  .get("/health", (_req, res) => res.end())
  .use(paymentMiddleware({ [`POST ${path}`]: route }, server))
  .post(path, express.json(), async (req, res) => {
    const answer = await fetch(UPSTREAM_URL, { method: "POST", body: JSON.stringify(req.body) });
    res.json(await answer.json());
  })
  .listen(PORT, "127.0.0.1");
