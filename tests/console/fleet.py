"""A policy, agents in each kind of trouble, and operators to deal with them."""

import time
from urllib.parse import urlencode

from tests.support.cli import cli as run_command
from tests.support.parts import eventually
from tests.support.servers import OPERATOR_TOKEN, request
from tests.support.traffic import Run, unique
from tripcoil.control.access import TOKENS_FILE, ApiToken, TokenFile, digest

TRACE_URL = "http://127.0.0.1:9/trace/{trace_id}?span={span_id}"
POLICY = """
version: console-1
loops: {embeddings: false}
workflows:
  "capped*":
    budgets: {tokens: 1000}
  "shop*":
    tools:
      refund: {risk: R4, approval: required}
      send_mail: {risk: R3}
      geocode: {cost_usd: 0.25}
  "watched*": {mode: shadow}
tenants:
  "thrifty*": {daily_tokens: 500}
services:
  payments: {tools: [charge], failures: 3, window: 60s, cooldown: 1h}
"""


def token_for(server, name, role):
    path, token = server.data_dir / TOKENS_FILE, f"token-of-{name}"
    file = TokenFile.read(path)
    file.tokens.append(ApiToken(name, role, digest(token)))
    file.write(path)
    eventually(lambda: request(f"{server.control}/v1/status", token=token)[0] == 200)
    return token


def cli(server, *arguments, token=OPERATOR_TOKEN):
    return run_command(*arguments, env={"TRIPCOIL_URL": server.control, "TRIPCOIL_OPERATOR_TOKEN": token})


def read(server, path, **params):
    return server.as_operator(f"/v1/{path}?{urlencode(params)}")


def repeat(server, run, times, tool="fetch_invoice", error="no such invoice"):
    """The same failing call, exported one at a time as it is made."""
    for _ in range(times):
        run.clock = max(run.clock, time.time())
        run.tool(tool, {"id": "INV-7"}, error=error, seconds=0.0001)
        server.export(run.take())


def stopped_loop(server, session=None, workflow="billing", **how):
    """A run that has just drawn its stop, and that stop."""
    run = Run(session, workflow)
    for _ in range(20):
        repeat(server, run, 1, **how)
        for command in read(server, "timeline", session=run.session)["commands"]:
            if command["command"]["action"] == "stop":
                return run, command["command"]
    raise AssertionError("the loop was never stopped")


def check(server, session, tool="search", arguments=None, **about):
    return server.as_agent("/v1/check", {"session": session, "tool": tool, "arguments": arguments, **about})


def long_loop(server, rounds, healthy=5, batch=25):
    """A few useful calls, and then one that fails the same way for so many rounds, whatever the agent is told."""
    run = Run(workflow="billing")
    for _ in range(healthy):
        run.tool("search", seconds=0.0001)
    for done in range(1, rounds + 1):
        run.tool("fetch_invoice", {"id": "INV-7"}, error="no such invoice", seconds=0.0001)
        if done <= 10 or done % batch == 0 or done == rounds:
            server.export(run.take())
    return run


def agents_of_one_session(*names, workflow="billing"):
    """A Run for each sub-agent, all in one turn."""
    session = unique()
    runs = [Run(session, workflow, **{"gen_ai.agent.name": name}) for name in names]
    for run in runs[1:]:
        run._trace, run._prompt = runs[0]._trace, None
    return runs


def ask(server, kind, **fields):
    """The status and the answer of an override that is not forced."""
    return request(f"{server.control}/v1/overrides", {"kind": kind, "reason": "paged", **fields}, OPERATOR_TOKEN)
