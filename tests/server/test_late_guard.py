import asyncio
import time

import msgspec
import pytest
from aiokafka import AIOKafkaProducer

import tripcoil
from tests.core.test_gate import command
from tests.guard.support import Tools, refusal
from tests.support import kafka
from tripcoil.detectors.issuer import moment
from tripcoil.streams.kafka.topics import ensure_topics

EXPIRED = 50_000


@pytest.mark.slow
def test_a_late_guard_obeys_from_its_first_call_on_a_long_topic_that_was_never_compacted(monkeypatch):
    topics = kafka.namespace()
    kills = [command("session", name, "stop", "override.kill", session=name) for name in ("first", "last")]
    for kill in kills:
        kill.expires_at = moment(time.time() + 600)

    async def fill():
        await ensure_topics(topics.connection)
        expired = [command("turn", str(number), session="healthy") for number in range(EXPIRED)]
        records = [(each.id, msgspec.json.encode(each)) for each in (kills[0], *expired, kills[1])]
        records += [(each.id, None) for each in expired[: EXPIRED * 9 // 10]]
        async with AIOKafkaProducer(max_batch_size=500_000, **topics.connection.client_options()) as producer:
            for key, value in records:
                await producer.send(topics.connection.topic("control"), value, key.encode(), partition=0)

    asyncio.run(fill())
    for name, value in topics.env.items():
        monkeypatch.setenv(name, value)
    with tripcoil.Guard(topics.url) as guard:
        tools, refused = Tools(guard), []
        for session in ("first", "last", "healthy"):
            with guard.session(session):
                refused.append(bool(refusal(tools.fetch, 1)))
    assert refused == [True, True, False]
