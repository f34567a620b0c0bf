// A paid tool on the official MCP server, whose input schema comes from zod. Settings: PORT, FACILITATOR_URL, PAY_TO, ASSET.
import "../yardstick/offline.mjs";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { declareDiscoveryExtension } from "@x402/extensions/bazaar";
import express from "express";
import { z } from "zod";

const { PORT, FACILITATOR_URL, PAY_TO, ASSET } = process.env;
const facilitator = new HTTPFacilitatorClient({ url: FACILITATOR_URL });
const description = "The distance of a point from the origin";
// Draft-07 writes a tuple in a way that later drafts do not allow.
const input = z.object({ point: z.tuple([z.number(), z.number()]) });
const terms = {
  scheme: "exact", network: "stellar:testnet", asset: ASSET, amount: "200000", payTo: PAY_TO,
  maxTimeoutSeconds: 60, extra: { areFeesSponsored: true },
};
const demand = {
  x402Version: 2,
  resource: { url: `http://127.0.0.1:${PORT}/mcp`, description },
  accepts: [terms],
  extensions: declareDiscoveryExtension({
    toolName: "distance", description, transport: "streamable-http",
    inputSchema: z.toJSONSchema(input, { target: "draft-7" }), example: { point: [1, 1] },
  }),
};

const result = value => ({ structuredContent: value, content: [{ type: "text", text: JSON.stringify(value) }] });

async function distance({ point }, { _meta }) {
  const payment = _meta?.["x402/payment"];
  const receipt = payment && (await facilitator.settle(payment, terms));
  if (!receipt?.success) return { ...result({ ...demand, error: receipt?.errorReason }), isError: true };
  return { ...result({ distance: Math.hypot(...point) }), _meta: { "x402/payment-response": receipt } };
}

express()
  .get("/health", (_req, res) => res.end())
  .post("/mcp", express.json(), async (req, res) => {
    const server = new McpServer({ name: "geometry", version: "1" });
    server.registerTool("distance", { description, inputSchema: input }, distance);
    res.on("close", () => server.close());
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await server.connect(transport);
    await transport.handleRequest(req, res, req.body);
  })
  .all("/mcp", (_req, res) => res.sendStatus(405))
  .listen(PORT, "127.0.0.1");
