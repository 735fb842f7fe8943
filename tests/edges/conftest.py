import pytest

from tests.support.servers import serving

POLICY = """
workflows:
  writer:
    tools:
      "mcp__mail__*": {risk: R3, not_committed: [invalid address]}
      mcp__mail__search: {risk: R0}
      deploy: {risk: R4, approval: required}
  capped:
    budgets: {steps: 2, tokens: 1000}
  timed:
    budgets: {wall_clock: 300ms}
  shadowed:
    mode: shadow
    tools: {"mcp__mail__*": {risk: R3}}
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), policy=POLICY) as server:
        # Loading the prices would make an answer late on a busy machine.
        server.as_agent("/v1/report", {"session": "first", "usage": {"model": "gpt-4o-mini", "input_tokens": 1}})
        yield server
