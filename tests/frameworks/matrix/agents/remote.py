"""Tools that call an MCP server through the `mcp` package, for a framework whose own client cannot be used here.

That of smolagents needs version 1 of the package, and that of CrewAI fails to disconnect on Python 3.11.
"""

import asyncio
import functools
from contextlib import asynccontextmanager

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from tests.frameworks.stories import TOOLS


@asynccontextmanager
async def connect(url):
    async with streamable_http_client(url) as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()
        yield session


def tools_at(url):
    async def call(name, arguments):
        async with connect(url) as session:
            return (await session.call_tool(name, arguments)).content[0].text

    def remote(tool):
        return functools.wraps(tool)(lambda **arguments: asyncio.run(call(tool.__name__, arguments)))

    return [remote(each) for each in TOOLS] if url else TOOLS
