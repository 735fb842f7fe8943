import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tripcoil.streams.kafka.clients import administering
from tripcoil.streams.kafka.topics import HISTORY, ensure_topics, limit_history

pytestmark = pytest.mark.slow


async def test_the_history_topic_is_capped_and_keeps_its_other_settings(topics):
    connection = topics.connection
    await ensure_topics(connection)

    async def settings(size):
        async with administering(connection) as admin:
            while True:  # a broker hears of a change a moment later
                resource = ConfigResource(ConfigResourceType.TOPIC, connection.topic(HISTORY))
                (answer,) = await admin.describe_configs([resource])
                found = {key: value for key, value, *_ in answer.resources[0][-1]}
                if found["retention.bytes"] == str(size):
                    return found

    before = await settings(10**10 // 3)
    for size, replace, expected in [(-1, True, -1), (7000000, False, 7000000), (8000000, False, 7000000)]:
        await limit_history(connection, size, replace)
        assert await settings(expected) == before | {"retention.bytes": str(expected)}
