"""The spans that exporters kept through a long outage arrive, and halt nothing that is healthy."""

import time
from contextlib import contextmanager

import pytest

from tests.server.agent import Agent
from tests.support.faults import frozen
from tests.support.parts import eventually
from tests.support.servers import request, serving
from tests.support.traffic import Run
from tripcoil.streams.host import OUTAGE

LIMIT = 5  # seconds; with the wait for an exporter's batch, silence passes it after twice as long
POLICY = f"""
loops: {{embeddings: null}}
workflows:
  timed: {{budgets: {{no_progress: {LIMIT}s}}}}
  hasty: {{budgets: {{no_progress: 1s}}}}
"""


@contextmanager
def outage(server):
    if server.kafka:
        with frozen(server.kafka.broker.process):
            yield
        server.wait_until_ready()
    else:
        server.kill()
        yield
        server.start()


def send(server, run):
    body = run.take()
    eventually(lambda: request(f"{server.otlp_http}/v1/traces", body)[0] == 200)


def rules_drawn(server, run):
    return {command["rule"] for command in Agent(server, session=run.session).commands()}


@pytest.mark.slow
@pytest.mark.parametrize("host", ["embedded", "kafka"])
def test_sessions_that_worked_or_recovered_in_an_outage_go_on(tmp_path, host):
    with serving(tmp_path, host=host, policy=POLICY) as server:
        working, recovered = Run(workflow="timed"), Run()
        for run in (working, recovered):
            run.tool("search")
            send(server, run)
        eventually(lambda: server.session(working.session) and server.session(recovered.session))

        with outage(server):
            for _ in range(int(OUTAGE) + 3):
                working.tool("search", seconds=1)
                recovered.tool("fetch", {"id": "INV-7"}, error="no such invoice", seconds=0.9)
                time.sleep(1)
            recovered.tool("search")

        # Once this has tripped, the timers have had their chance with the session that is yet to be heard from.
        hung = Run(workflow="hasty")
        hung.tool("search")
        send(server, hung)
        assert eventually(lambda: rules_drawn(server, hung), timeout=120) == {"budget.no_progress"}
        assert rules_drawn(server, working) == set()

        working.model("Here is what I found.")
        for run, tool_calls in [(working, int(OUTAGE) + 4), (recovered, int(OUTAGE) + 5)]:
            send(server, run)
            eventually(lambda run=run, calls=tool_calls: server.session(run.session)["tool_calls"] == calls)
        assert rules_drawn(server, working) == set()
        assert rules_drawn(server, recovered)
        Agent(server, session=recovered.session).answered("allow", "fetch", {"id": "INV-7"})
