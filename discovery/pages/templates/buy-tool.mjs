import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { createEd25519Signer } from "@x402/stellar";
import { ExactStellarScheme } from "@x402/stellar/exact/client";

const { server = process.env.MCP_URL, call, listed } = LISTING;

const mcp = new Client({ name: "buyer", version: "1" });
await mcp.connect(new StreamableHTTPClientTransport(new URL(server)));
const { accepts, resource, extensions } = (await mcp.callTool(call)).structuredContent ?? {};
const accepted = accepts?.find(option => Object.keys(listed).every(key => option[key] === listed[key]));
if (!accepted) throw new Error("The server does not ask for the listed payment.");

const signer = createEd25519Signer(process.env.SOUK_PAYER_SECRET, listed.network);
const scheme = new ExactStellarScheme(signer, { url: process.env.RPC_URL });
const { payload } = await scheme.createPaymentPayload(2, accepted);
const payment = { x402Version: 2, resource, accepted, extensions, payload };
console.log(JSON.stringify(await mcp.callTool({ ...call, _meta: { "x402/payment": payment } })));
await mcp.close();
