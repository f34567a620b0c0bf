"""The official Python MCP client. It is used as test/js/mcp-client.mjs is."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def main():
    server = StdioServerParameters(**json.loads(sys.argv[1])["mcpServers"]["souk"])
    async with Client(server, read_timeout_seconds=60) as client:
        listed = await client.list_tools()
        print(json.dumps([tool.name for tool in listed.tools]), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await client.call_tool(**json.loads(line))
            print(result.model_dump_json(by_alias=True, exclude_none=True), flush=True)


asyncio.run(main())
