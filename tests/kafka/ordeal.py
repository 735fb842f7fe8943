"""A steady load for either host, and what must hold whatever befalls the servers meanwhile."""

import itertools
import threading
import time
from contextlib import contextmanager

from tests.kafka import workload
from tests.kafka.cluster import POLICY, export
from tests.server.agent import Agent
from tests.support.parts import eventually
from tripcoil.streams.host import OUTAGE

WRITES = POLICY + "workflows: {'*': {tools: {refund: {risk: R3}, mail: {approval: required}}}}\n"
TURNS = 12


class Load(threading.Thread):
    """Sends each request until it is acknowledged, round-robin, so that every session's order is fixed."""

    def __init__(self, collectors):
        super().__init__(daemon=True)
        self.collectors = itertools.cycle(collectors)
        self.acknowledged = []
        self.across_outage = set()  # sessions whose loop evidence is rightly cleared
        self.ending = threading.Event()

    def run(self):
        earlier = []
        for tick in itertools.count():
            # Three sessions begin at each tick, so there are always some at every point of their run.
            turns = [(3 * (tick - age) + n, age) for age in range(min(tick + 1, TURNS)) for n in range(3)]
            body, began = workload.request_of(turns), time.monotonic()
            while export(next(self.collectors), body) != 200:
                time.sleep(0.05)
            self.acknowledged.append(body)
            if time.monotonic() - began > OUTAGE - 2:
                self.across_outage |= {workload.name(session) for session, _ in earlier + turns}
            earlier = turns
            if self.ending.wait(0.1):
                return

    def advance(self, requests):
        goal = len(self.acknowledged) + requests
        eventually(lambda: len(self.acknowledged) >= goal, timeout=120)


@contextmanager
def under_load(*collectors):
    load = Load(collectors)
    load.start()
    try:
        yield load
    finally:
        load.ending.set()
        load.join(60)
    assert not load.is_alive()


def assert_undisturbed(load, control):
    """Every session ends as it does in a replay of what was acknowledged."""
    expected = workload.undisturbed(load.acknowledged)
    assert sum(bool(ids) for name, (_, ids) in expected.items() if name not in load.across_outage) > 3

    def agrees(name):
        if not (report := control.session(name)):
            return False
        (ledger, ids), (true_ledger, true_ids) = workload.verdict(report), expected[name]
        return ledger == true_ledger and (ids == true_ids or name in load.across_outage)

    deadline, pending = time.monotonic() + 90, list(expected)
    while (pending := [name for name in pending if not agrees(name)]) and time.monotonic() < deadline:
        time.sleep(0.3)
    # All of them again, since what was right must have stayed so.
    assert [(control.session(name), expected[name]) for name in expected if not agrees(name)] == []
    _assert_totals(control, [ledger for ledger, _ in expected.values()])
    _assert_stops_hold(control, expected.keys() - load.across_outage)


def _assert_totals(control, ledgers):
    """They would also show a step that was counted again under another session."""
    rows = [row for row in control.as_operator("/v1/spend?by=tenant")["spend"] if row["name"].startswith("tenant-")]
    assert sum(row["input_tokens"] for row in rows) == sum(ledger["input_tokens"] for ledger in ledgers)


def _assert_stops_hold(control, sessions):
    drawn = (command for session in sessions for command in control.session(session)["commands"])
    stops = {command["id"] for command in drawn if command["action"] == "stop"}
    assert stops
    eventually(lambda: stops <= {command["id"] for command in control.as_agent("/v1/commands")["commands"]})


@contextmanager
def decisions_survive(control):
    """An override, a claimed write and an approval from before the block hold after it. For the policy WRITES."""
    writer, killed = Agent(control), Agent(control)
    cursor = control.as_agent("/v1/commands")["cursor"]
    control.override("kill", session=killed.session)
    assert [writer.check(tool, {})["action"] for tool in ("refund", "mail")] == ["allow", "pause"]
    control.override("approve", approval=control.as_operator("/v1/approvals")["approvals"][0]["id"])
    yield
    assert killed.check()["action"] == "stop"
    assert [writer.check(tool, {})["action"] for tool in ("refund", "mail")] == ["block", "allow"]
    page = control.as_agent(f"/v1/commands?after={cursor}")
    assert page["reset"] is False
    assert killed.session in {command["session"] for command in page["commands"]}
