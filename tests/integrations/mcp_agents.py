"""An agent whose tools are those of mcp_bank.py. It runs inside the frameworks' environment.

python mcp_agents.py DRIVER...
"""

import importlib
import logging
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from mcp import StdioServerParameters, stdio_client

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call

POLICY = """
workflows:
  "*":
    tools:
      pay: {risk: R3, not_committed: ["account is closed"]}
      refund: {risk: R4}
"""


@contextmanager
def strands(app, server):
    from strands.tools.mcp import MCPClient

    with MCPClient(lambda: stdio_client(StdioServerParameters(**server))) as client:
        app.agent.tool_registry.process_tools(client.list_tools_sync())
        yield


@contextmanager
def openai_agents(app, server):
    from agents.mcp import MCPServerStdio

    async def run(*arguments, **options):
        async with MCPServerStdio(server, client_session_timeout_seconds=60) as connected:
            app.agent.mcp_servers = [connected]
            return await plain_run(*arguments, **options)

    plain_run, app.runner.run = app.runner.run, run
    yield


@contextmanager
def google_adk(app, server):
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams

    connection = StdioConnectionParams(server_params=StdioServerParameters(**server), timeout=60)
    app.runner.agent.tools.append(tools := McpToolset(connection_params=connection))
    yield
    app.loop.run_until_complete(tools.close())


def play(name, folder):
    driver = importlib.import_module(f"tests.integrations.drivers.{name}")
    (policy := folder / "policy.yaml").write_text(POLICY)
    guard, calls = tripcoil.Guard(policy=policy), folder / "calls"
    bank = Path(__file__).with_name("mcp_bank.py")
    server = {"command": sys.executable, "args": [str(bank), str(calls)], "env": dict(os.environ)}
    twice = [call("pay", order=order, amount=1) for order in ("frozen", "closed", "unbooked") for _ in range(2)]
    script = [*twice, call("refund", order="A", amount=500), call("refund", order="A", amount=50), "Done."]
    with guard.testing() as test, ScriptedModel(script) as model:
        app = driver.App(guard, model.url, [], name)
        with globals()[name](app, server):
            ending = app.run("Settle the orders.")
            assert ending.rule == "risk.r4_limit", (ending, model.requests[-1].results)
            guard.override("approve", approval=test.commands[-1].approval)
            assert app.resume().text == "Done."
    ran, results = calls.read_text().splitlines(), model.requests[-1].results
    assert ran == ["frozen 1"] * 2 + ["closed 1"] * 2 + ["unbooked 1", "A 500", "A 50"], (ran, results)
    assert "may have taken effect" in results[5], results


if __name__ == "__main__":
    logging.disable()
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            play(name, Path(folder))
