// The official MCP client: node mcp-client.mjs CONFIG, where CONFIG is a client's block of mcpServers.
// It starts the server "souk" and prints its tools' names. Then, for each line {name, arguments}
// that it reads, it calls that tool and prints the result.
import "../yardstick/offline.mjs";
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const client = new Client({ name: "souk-test", version: "1" });
// The client would otherwise skip anything on the server's output that is not MCP.
client.onerror = error => {
  console.error(error);
  process.exitCode = 1;
};
await client.connect(new StdioClientTransport(JSON.parse(process.argv[2]).mcpServers.souk));
const { tools } = await client.listTools();
console.log(JSON.stringify(tools.map(tool => tool.name)));
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await client.callTool(JSON.parse(line))));
}
await client.close();
