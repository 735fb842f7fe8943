"""Real processes that die, freeze, join and leave. TRIPCOIL_TEST_KILLS sets the number of kills."""

import asyncio
import itertools
import os
import random
import signal
import time

import pytest

from tests.kafka import workload
from tests.kafka.cluster import Cluster, assert_undisturbed, export, under_load
from tests.support.parts import eventually
from tests.support.servers import request
from tripcoil.streams.kafka.faust_worker import SESSION_TIMEOUT
from tripcoil.streams.kafka.topics import COMPACTED, ensure_topics

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("TRIPCOIL_TEST_KILLS", "4"))
REFUNDS = """
loops: {embeddings: null}
workflows: {"*": {tools: {refund: {risk: R3}, mail: {approval: required}}}}
"""


def refund(session, call_id):
    return {"session": session, "tool": "refund", "arguments": {"order": 7}, "call_id": call_id}


@pytest.mark.timeout(120 + 45 * KILLS)
def test_kills_under_load_change_no_verdict(tmp_path, topics, monkeypatch):
    monkeypatch.setitem(COMPACTED, "segment.ms", "2000")  # so that recovery meets compacted changelogs
    asyncio.run(ensure_topics(topics.connection))
    chance = random.Random(KILLS)
    with Cluster(tmp_path, topics) as cluster:
        collectors = cluster.add("collector"), cluster.add("collector")
        processor, control = cluster.add("processor"), cluster.add("control", policy=REFUNDS)
        cluster.wait_until_ready()
        control.override("kill", session="killed")
        assert control.as_agent("/v1/check", refund("paid", "first"))["action"] == "allow"
        mail = {"session": "staged", "tool": "mail", "arguments": {}}
        assert control.as_agent("/v1/check", mail)["action"] == "pause"
        control.override("approve", approval=control.as_operator("/v1/approvals")["approvals"][0]["id"])

        with under_load(*collectors) as load:
            for victim in itertools.islice(itertools.cycle([processor, topics.broker, collectors[0], control]), KILLS):
                load.advance(chance.randint(30, 70) if victim is processor else chance.randint(5, 20))
                time.sleep(chance.random() / 10)
                victim.kill()
                victim.start()
                cluster.wait_until_ready()
            load.advance(5)

        assert_undisturbed(load, control)
        assert control.as_agent("/v1/check", {"session": "killed"})["action"] == "stop"
        assert control.as_agent("/v1/check", refund("paid", "second"))["action"] == "block"
        assert control.as_agent("/v1/check", mail)["action"] == "allow"


def test_processors_that_join_leave_die_and_freeze_judge_as_one(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        collectors = cluster.add("collector"), cluster.add("collector")
        first, control = cluster.add("processor"), cluster.add("control")
        cluster.wait_until_ready()
        with under_load(*collectors) as load:
            load.advance(10)
            second, third = cluster.add("processor"), cluster.add("processor")
            cluster.wait_until_ready()
            load.advance(15)

            second.process.send_signal(signal.SIGSTOP)  # it wakes up believing that it still owns its partitions
            time.sleep(SESSION_TIMEOUT + 4)
            second.process.send_signal(signal.SIGCONT)
            load.advance(30)

            assert first.stop() == 0
            load.advance(15)
            third.kill()
            load.advance(15)
        assert_undisturbed(load, control)


def test_a_slow_broker_loses_nothing(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        server = cluster.add("all")
        cluster.wait_until_ready()
        with under_load(server) as load:
            for stall in (0.3, 2.5, 0.3, 1.0, 2.5):
                load.advance(5)
                topics.broker.process.send_signal(signal.SIGSTOP)
                time.sleep(stall)
                if stall == 1.0:
                    server.kill()
                    server.start(wait=False)
                topics.broker.process.send_signal(signal.SIGCONT)
        assert_undisturbed(load, server)


def test_without_kafka_requests_are_refused_and_afterwards_taken(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        server = cluster.add("all", policy=REFUNDS)
        cluster.wait_until_ready()
        server.override("kill", session="killed")
        body = workload.request([1], 0)

        topics.broker.kill()
        assert export(server, body) == 503
        eventually(lambda: not server.ready())
        assert request(f"{server.control}/v1/check", refund("unpaid", "first"))[0] == 503
        assert server.as_agent("/v1/check", {"session": "killed"})["action"] == "stop"

        topics.broker.start()
        server.wait_until_ready()
        assert export(server, body) == 200
        assert export(server, workload.request([1], 1)) == 200
        eventually(lambda: (report := server.session(workload.name(1))) and report["model_calls"] == 2)
        assert server.as_agent("/v1/check", refund("unpaid", "second"))["action"] == "allow"

        topics.broker.kill()
        assert export(server, body) == 503
        assert server.stop() == 0
        assert "Traceback" not in server.log
