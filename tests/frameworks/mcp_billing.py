"""The stories' tools in a real MCP server, with either major version of the `mcp` package.

python mcp_billing.py                    on standard input and output
python mcp_billing.py PORT [--traces]    at http://127.0.0.1:PORT/mcp, and perhaps exporting its own spans
"""

import functools
import sys

from tests.frameworks.stories import TOOLS

try:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp.exceptions import ToolError


def showing_errors(tool):
    @functools.wraps(tool)
    def shown(**arguments):
        try:
            return tool(**arguments)
        except ConnectionError as error:
            raise ToolError(str(error)) from None

    return shown


server = MCPServer("billing", log_level="CRITICAL")
for each in TOOLS:
    server.tool()(showing_errors(each))

if __name__ == "__main__":
    if "--traces" in sys.argv:
        from examples.frameworks.exporter import export_traces

        export_traces()
    if sys.argv[1:]:
        import uvicorn

        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
    else:
        server.run()
