"""A processor that has been replaced cannot write."""

import signal

import psutil
import pytest

from tests.kafka import workload
from tests.kafka.cluster import Cluster, deliver
from tests.support import kafka
from tests.support.parts import eventually

pytestmark = pytest.mark.slow

SESSIONS = [1, 2, 4]
FREEZES_BEFORE_IT_WRITES_STATES = """
import os, signal, aiokafka

send_batch = aiokafka.AIOKafkaProducer.send_batch

async def freezing(self, batch, topic, **options):
    if topic.endswith("sessions-changelog") and batch.record_count() > 1:
        aiokafka.AIOKafkaProducer.send_batch = send_batch
        os.kill(os.getpid(), signal.SIGSTOP)
    return await send_batch(self, batch, topic, **options)

aiokafka.AIOKafkaProducer.send_batch = freezing
"""


def states_of_the_session(topics):
    return [record.key for record in topics.read("sessions-changelog")].count(b"session-1")


def compact(topics):
    def is_compacted():
        topics.write("sessions-changelog", None, key=b"filler", headers=[("as-of", b"0")])  # closes a segment
        return states_of_the_session(topics) == 1

    eventually(is_compacted, timeout=120)


def test_a_frozen_processor_that_wakes_up_replaced_loses_no_step_to_compaction(tmp_path):
    topics = kafka.namespace(partitions=1)
    topics.env["TRIPCOIL_KAFKA_TOPIC_CONFIG"] = "sessions-changelog:segment.ms=200 min.cleanable.dirty.ratio=0.01"
    with Cluster(tmp_path, topics) as cluster:
        collector, control = cluster.add("collector"), cluster.add("control")
        zombie = cluster.add("processor", program=FREEZES_BEFORE_IT_WRITES_STATES)
        cluster.wait_until_ready()

        def play(turn):
            deliver(collector, workload.request(SESSIONS, turn))

        def tokens():
            return (control.session("session-1") or {}).get("input_tokens")

        play(0)
        eventually(lambda: psutil.Process(zombie.process.pid).status() == psutil.STATUS_STOPPED, timeout=60)
        successor = cluster.add("processor")
        play(1)
        eventually(lambda: tokens() == 100 + 101, timeout=120)
        eventually(lambda: states_of_the_session(topics))

        zombie.process.send_signal(signal.SIGCONT)  # it goes on to write the states of the first turn
        eventually(lambda: "starts again" in zombie.log, timeout=60)
        zombie.stop()
        written = len(topics.read("sessions"))
        eventually(lambda: successor.ready() and len(topics.read("sessions")) > written + 1)  # time goes on
        assert successor.stop() == 0
        compact(topics)

        successor.start(wait=False)
        play(2)
        eventually(lambda: tokens() != 100 + 101, timeout=120)
        assert tokens() == 100 + 101 + 102
        assert "ProducerFenced" in zombie.log
