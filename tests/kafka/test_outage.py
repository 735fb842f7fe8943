"""A broker that is dead or frozen. `server/test_downtime.py` has what follows a long outage."""

import asyncio
import shutil
from contextlib import contextmanager

import pytest

from tests.kafka import workload
from tests.kafka.cluster import Cluster, deliver, export
from tests.kafka.ordeal import WRITES
from tests.server.agent import Agent
from tests.support import flood
from tests.support.faults import frozen
from tests.support.parts import eventually
from tests.support.senders import GRPC_RETRY, HTTP_RETRY, senders
from tests.support.servers import OPERATOR_TOKEN, request, serving
from tests.support.traffic import unique

pytestmark = pytest.mark.slow

REFUSED_WITHIN = 2.0
TRIES = 4  # a busy machine can make an answer late, but cannot make a late one early


@contextmanager
def dead(broker):
    broker.kill()
    try:
        yield
    finally:
        broker.start()


def asleep(broker):
    return frozen(broker.process)


async def answers(server, claim):
    """Of a client that waits only as long as is promised."""
    async with senders(server, timeout=REFUSED_WITHIN) as send:
        asked = send.by_http(flood.turn(1)), send.by_grpc(flood.turn(2)), send.to_control("/v1/check", claim)
        return await asyncio.gather(*asked)


def refusals(server, outage):
    """At once, when the server has yet to find out and waits longest, and again when it knows."""
    killed, claim = Agent(server), {"session": unique(), "tool": "refund", "arguments": {}}
    server.override("kill", session=killed.session)
    with outage:
        first = asyncio.run(answers(server, claim))
        eventually(lambda: not server.ready())
        later = asyncio.run(answers(server, claim))
        assert killed.check()["action"] == "stop"
    server.wait_until_ready()
    deliver(server, flood.turn(3))
    assert server.as_agent("/v1/check", claim)["action"] == "allow"  # the refused claims were granted to nobody
    return first, later


def test_without_kafka_requests_are_refused_in_time_and_afterwards_taken(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        server = cluster.add("all", policy=WRITES)
        cluster.wait_until_ready()
        for turn, away in enumerate([asleep, dead]):
            tries = (refusals(server, away(topics.broker)) for _ in range(TRIES))
            assert ([HTTP_RETRY, GRPC_RETRY, HTTP_RETRY],) * 2 in tries, away.__name__
            deliver(server, workload.request([1], turn))
        eventually(lambda: (server.session(workload.name(1)) or {}).get("model_calls") == 2, timeout=90)

        with asleep(topics.broker):
            assert export(server, flood.turn(4)) == 503
            assert server.stop() == 0
        assert "Traceback" not in server.log


def test_a_broker_that_comes_back_empty_ends_each_role_with_the_cause(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        collector, processor, control = (cluster.add(role) for role in ("collector", "processor", "control"))
        cluster.wait_until_ready()
        topics.broker.kill()
        shutil.rmtree(topics.broker.folder / "logs")
        topics.broker.start()
        for server in cluster.servers:
            assert server.process.wait(120) == 2
            assert "the cluster was replaced" in server.log
        assert "Unable connect to" in collector.log  # aiokafka's own words
        assert len(collector.log.splitlines()) < 200  # though the client tries a hundred times a second

        for server in cluster.servers:
            server.start(wait=False)
        assert control.process.wait(120) == 2
        assert "mirrors other Kafka topics" in control.log
        processor.wait_until_ready()
        deliver(collector, flood.turn(1))


def test_an_approval_that_reaches_kafka_after_it_was_answered_503_frees_its_action(tmp_path):
    with serving(tmp_path, host="kafka", policy=WRITES) as server:
        writer = Agent(server)
        assert writer.check("mail", {})["action"] == "pause"
        (staged,) = server.as_operator("/v1/approvals")["approvals"]
        approval = {"kind": "approve", "approval": staged["id"], "reason": "a test"}
        with asleep(server.kafka.broker):
            assert request(f"{server.control}/v1/overrides", approval, OPERATOR_TOKEN)[0] == 503
        # The broker needs a moment to take the writes that waited, and until then a check is answered 503.
        deliver(server, flood.turn(1))
        writer.answered("allow", "mail", {})
