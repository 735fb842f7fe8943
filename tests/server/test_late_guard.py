"""A control topic of 95,000 records that was never compacted, and Guards that start after it."""

import asyncio
import time

import msgspec
import pytest
from aiokafka import AIOKafkaProducer

import tripcoil
from tests.core.test_active_commands import command
from tests.guard.support import Tools, refusal
from tests.kafka.cluster import Cluster
from tests.support import kafka
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.streams.kafka.topics import ensure_topics

EXPIRED = 50_000


async def fill(topics):
    """The sessions "first" and "last" are killed, at either end of commands that have expired."""
    await ensure_topics(topics.connection)
    first, last = (command("session", name, "stop", "override.kill", session=name) for name in ("first", "last"))
    first.expires_at = last.expires_at = as_datetime(time.time() + 600)
    expired = [command("turn", str(number), session="healthy") for number in range(EXPIRED)]
    records = [(each.id, msgspec.json.encode(each)) for each in (first, *expired, last)]
    records += [(each.id, None) for each in expired[: EXPIRED * 9 // 10]]
    async with AIOKafkaProducer(max_batch_size=500_000, **topics.connection.client_options()) as producer:
        for key, value in records:
            await producer.send(topics.connection.topic("control"), value, key.encode(), partition=0)


def halted_at_the_first_call(address):
    with tripcoil.Guard(address) as guard:
        tools, halted = Tools(guard), []
        for session in ("first", "last", "healthy"):
            with guard.session(session):
                if refusal(tools.fetch, 1):
                    halted.append(session)
    return halted


@pytest.mark.slow
def test_a_late_guard_obeys_from_its_first_call_by_the_topic_or_by_a_new_control_process(tmp_path, monkeypatch):
    topics = kafka.namespace()
    asyncio.run(fill(topics))
    for name, value in topics.env.items():
        monkeypatch.setenv(name, value)
    assert halted_at_the_first_call(topics.url) == ["first", "last"]
    with Cluster(tmp_path, topics) as cluster:
        control = cluster.add("control")
        cluster.wait_until_ready()
        assert halted_at_the_first_call(control.control) == ["first", "last"]
