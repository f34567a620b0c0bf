// A stock @x402/express seller. Settings: PORT, FACILITATOR_URL, PAY_TO, and ASSET if it is not USDC.
import "./offline.mjs";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import { declareDiscoveryExtension } from "@x402/extensions/bazaar";
import { ExactStellarScheme } from "@x402/stellar/exact/server";
import express from "express";

const { PORT, FACILITATOR_URL, PAY_TO, ASSET } = process.env;
const network = "stellar:testnet";

// @x402/stellar 2.9 predates the two fields that @x402/core 2.27 reads from a scheme.
const scheme = Object.assign(new ExactStellarScheme(), {
  defaultAssetTransferMethod: "default",
  paymentFlows: { default: { supported: ["authorization"], default: "authorization" } },
});
const server = new x402ResourceServer(new HTTPFacilitatorClient({ url: FACILITATOR_URL })).register(network, scheme);
const price = ASSET ? { asset: ASSET, amount: "100000" } : "$0.01";
const accepts = { scheme: "exact", network, payTo: PAY_TO, price, maxTimeoutSeconds: 300 };

const routes = {
  "GET /weather": {
    accepts,
    description: "Current weather for a city",
    mimeType: "application/json",
    extensions: declareDiscoveryExtension({
      input: { city: "Oslo" },
      inputSchema: { properties: { city: { type: "string" } }, required: ["city"] },
      output: { example: { celsius: 4 } },
    }),
  },
  "POST /users/:id/report": {
    accepts,
    description: "An activity report for one user",
    extensions: declareDiscoveryExtension({
      bodyType: "json",
      input: { days: 7 },
      inputSchema: { properties: { days: { type: "integer" } } },
    }),
  },
};

express()
  .get("/health", (_req, res) => res.end())
  .use(paymentMiddleware(routes, server))
  .get("/weather", (_req, res) => res.json({ celsius: 4 }))
  .post("/users/:id/report", (req, res) => res.json({ user: req.params.id }))
  .listen(PORT, "127.0.0.1");
