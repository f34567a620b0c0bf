// The official Express middleware with the plug-ins. Settings: PORT and SOUK_URL.
// GET /SCHEME?payTo=G… asks for up to 0.01 USDC. The query's charge and status say what the handler does.
import { BatchSettlementStellarScheme, StellarFacilitatorClient, UptoStellarScheme } from "@souk402/x402-stellar/server";
import { paymentMiddleware, setSettlementOverrides, x402ResourceServer } from "@x402/express";
import express from "express";

const network = "stellar:testnet";
const facilitator = new StellarFacilitatorClient({ url: process.env.SOUK_URL });
const schemes = [new UptoStellarScheme(facilitator), new BatchSettlementStellarScheme(facilitator)];

const server = new x402ResourceServer(facilitator);
const routes = {};
for (const scheme of schemes) {
  server.register(network, scheme);
  const payTo = ({ adapter }) => adapter.getQueryParam("payTo");
  routes[`GET /${scheme.scheme}`] = { accepts: { scheme: scheme.scheme, network, payTo, price: "$0.01", maxTimeoutSeconds: 900 } };
}

let runs = 0;
express()
  .get("/health", (_req, res) => res.end())
  .get("/runs", (_req, res) => res.json(runs))
  .use(paymentMiddleware(routes, server))
  .get("/:scheme", ({ query: { charge, status = 200 } }, res) => {
    runs++;
    if (charge) setSettlementOverrides(res, { amount: `$${charge}` });
    res.status(Number(status)).send("goods");
  })
  .listen(process.env.PORT, "127.0.0.1");
