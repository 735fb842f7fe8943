"""A real MCP server that uses most of the protocol. It writes what it does to the file that SHOP_LOG names.

python shop.py         on standard input and output
python shop.py PORT    at http://127.0.0.1:PORT/mcp, where it wants the header X-Key
"""

import os
import sys
from typing import Annotated

import anyio
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

server = MCPServer("shop", instructions="Sells things.", log_level="CRITICAL")


def note(*words):
    with open(os.environ["SHOP_LOG"], "a") as log:
        print(*words, file=log)


class Receipt(BaseModel):
    order: str
    cents: int


class Colour(BaseModel):
    name: str


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def look_up(item: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Item"})]) -> str:
    note("look_up", item)
    return f"{item} costs {sum(map(ord, item))} cents."


@server.tool()
def refund(order: str) -> Receipt:
    note("refund", order)
    if order == "lost":
        raise ToolError("the bank did not answer")
    return Receipt(order=order, cents=250)


@server.tool()
def ship(order: str, ctx: Context) -> str | types.InputRequiredResult:
    if not ctx.input_responses:
        form = types.ElicitRequestFormParams(message="Which colour?", requested_schema=Colour.model_json_schema())
        return types.InputRequiredResult(input_requests={"colour": types.ElicitRequest(params=form)})
    note("ship", order)
    return f"Shipped in {ctx.input_responses['colour'].content['name']}."


@server.tool()
async def consult(ctx: Context) -> str:
    """Uses each request that a server could send to a client before the protocol became stateless."""
    colour = await ctx.elicit("Which colour?", Colour)
    question = types.SamplingMessage(role="user", content=types.TextContent(text="Name a size."))
    size = await ctx.session.create_message([question], max_tokens=5)
    await ctx.info("consulted")
    return f"{colour.data.name} {size.content.text} {(await ctx.session.list_roots()).roots[0].uri}"


@server.tool()
async def stocktake(ctx: Context, forever: bool = False) -> str:
    await ctx.report_progress(1, 2, "half way")
    try:
        await anyio.sleep(600 if forever else 0)
    except anyio.get_cancelled_exc_class():
        note("cancelled")
        raise
    return "é" * 1000


@server.tool()
def environment() -> list[str]:
    return [name for name in os.environ if name.startswith(("SHOP_", "TRIPCOIL_"))]


@server.tool()
def crash() -> str:
    os._exit(3)


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


def with_key(app):
    async def checked(scope, receive, send):
        if scope["type"] != "http" or (b"x-key", b"open sesame") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401, "headers": []})
        return await send({"type": "http.response.body"})

    return checked


if sys.argv[1:]:
    import uvicorn

    uvicorn.run(with_key(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
else:
    server.run()
