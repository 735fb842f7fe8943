"""A real MCP server on stdio. It writes each call to the file that its argument names."""

import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

import tripcoil

server = MCPServer("bank", log_level="CRITICAL")


@server.tool()
def pay(order: str, amount: int) -> str:
    """Pay for an order."""
    return act(order, amount)


@server.tool()
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return act(order, amount)


def act(order, amount):
    with open(sys.argv[1], "a") as calls:
        print(order, amount, file=calls)
    if order == "frozen":
        raise tripcoil.NotCommitted("the account is frozen")
    if order == "closed":
        raise ToolError("the account is closed")
    if order == "unbooked":
        raise RuntimeError("no such table: ledger")
    if amount > 100:
        raise ToolError("amount exceeds the total")
    return "Booked."


server.run()
