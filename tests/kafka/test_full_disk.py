"""The disk of each role and of the broker fills up in turn, under load."""

import pytest

from tests.kafka.cluster import deliver, deployed
from tests.kafka.ordeal import WRITES, assert_undisturbed, decisions_survive, under_load
from tests.server.agent import Agent
from tests.support import flood
from tests.support.faults import full_disk
from tests.support.parts import eventually
from tests.support.servers import request

SESSIONS = 6000  # more than a processor keeps in memory
SESSIONS_A_REQUEST = 500
ROOM_FOR_A_LOG = 200_000


def fill_collector_and_control(collector, control):
    """Spans are taken and commands served, which needs no disk. A claim does."""
    with full_disk(collector.process), full_disk(control.process):
        deliver(collector, b"".join(flood.turn(0, stuck=True) for _ in range(3)))
        Agent(control, session=flood.name(0)).answered("block", "fetch", {"id": "INV-7"})
        assert request(f"{control.control}/v1/check", {"session": "s", "tool": "refund", "arguments": {}})[0] == 503
        eventually(lambda: not control.ready())
        assert collector.ready()
    control.wait_until_ready()
    assert Agent(control, session="s").check("refund", {})["action"] == "allow"


def fill_processor(collector, processor):
    with full_disk(processor.process, ROOM_FOR_A_LOG):
        for first in range(1, SESSIONS + 1, SESSIONS_A_REQUEST):
            body = flood.request(range(first, first + SESSIONS_A_REQUEST))
            deliver(collector, body)
        assert processor.process.wait(120) == 2
    assert "TMPDIR" in processor.log
    processor.start(wait=False)


def fill_broker(collector, broker):
    with full_disk(broker.process):
        broker.process.wait(120)  # as Kafka does when it cannot write to its only disk
    eventually(lambda: not collector.ready())
    broker.start()


@pytest.mark.slow
def test_full_disks_lose_nothing_that_was_acknowledged(tmp_path):
    with deployed(tmp_path, "kafka", WRITES) as (collector, processor, control, topics), decisions_survive(control):
        with under_load(collector) as load:
            load.advance(25)
            fill_collector_and_control(collector, control)
            fill_broker(collector, topics.broker)
            load.advance(10)
            processor.wait_until_ready()
            fill_processor(collector, processor)
        assert_undisturbed(load, control)

        def calls():
            rows = control.as_operator("/v1/spend?by=tenant&limit=1000")["spend"]
            return sum(row["calls"] for row in rows if not row["name"].startswith("tenant-"))

        eventually(lambda: calls() == SESSIONS + 3, timeout=120)
        assert topics.read("set-aside") == []
