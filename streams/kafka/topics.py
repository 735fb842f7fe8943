"""tripcoil's topics: made if missing, and checked if someone made them beforehand."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidReplicationFactorError,
    KafkaError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from tripcoil.detectors.policy.schema import Retention
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.stage import FLEET, LINKER, SESSIONS

CONTROL, DECISIONS, HISTORY = "control", "decisions", "history"
DEAD_LETTERS, SET_ASIDE = "dead-letters", "set-aside"
STAGES = (LINKER, SESSIONS, FLEET)
DEFAULT_PARTITIONS = 6
_SET_ON_TOPIC = 1  # Kafka's DYNAMIC_TOPIC_CONFIG
log = logging.getLogger(__name__)


def changelog_of(stage: str) -> str:
    return f"{stage}-changelog"


class Topic(NamedTuple):
    name: str
    keyed: bool  # by a stage's keys, over all partitions; any other topic has one partition
    config: dict[str, str]


def _kept(days: int) -> dict[str, str]:
    return {"cleanup.policy": "delete", "retention.ms": str(days * 86_400_000), "segment.ms": "21600000"}


# Only closed segments are compacted, so short ones keep a reader that starts from the beginning quick.
COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "300000",
    "segment.bytes": str(64 << 20),
    "min.cleanable.dirty.ratio": "0.3",
    "delete.retention.ms": "3600000",
}

# By the brokers, which do it for less than a client in Python.
_COMPRESSED = {"compression.type": "lz4"}

TOPICS = (
    *(Topic(stage, True, _kept(days=3) | _COMPRESSED) for stage in STAGES),
    *(Topic(changelog_of(stage), True, COMPACTED) for stage in STAGES),
    Topic(CONTROL, False, COMPACTED),
    # Kafka cannot know which decisions are still in force, so the control role cuts this topic: see snapshots.py.
    Topic(DECISIONS, False, {"cleanup.policy": "delete", "retention.ms": "-1"}),
    Topic(HISTORY, False, _kept(days=14) | _COMPRESSED | {"retention.bytes": f"{Retention().max_size:.0f}"}),
    Topic(DEAD_LETTERS, False, _kept(days=30)),
    Topic(SET_ASIDE, False, _kept(days=30)),
)


async def ensure_topics(connection: KafkaConnection) -> int:
    """Returns the number of partitions that keys are spread over."""
    async with administering(connection) as admin:
        while True:
            found = await _partition_counts(admin, connection)
            partitions = _agreed_count(connection, found)
            if not (missing := [topic for topic in TOPICS if topic.name not in found]):
                return partitions
            await _create(admin, connection, missing, partitions)
            await asyncio.sleep(0.2)  # brokers hear of a new topic a moment later


async def limit_history(connection: KafkaConnection, size: int, replace: bool) -> None:
    """Caps the history topic in bytes. A cap that it has already stays, unless `replace`."""
    name = connection.topic(HISTORY)
    try:
        async with administering(connection) as admin:
            (answer,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
            code, *_, entries = answer.resources[0]
            if code == TopicAuthorizationFailedError.errno and not replace:
                return  # whoever manages the topics has set it
            limit = next((value for key, value, *_ in entries if key == "retention.bytes"), None)
            if not code and limit != str(size) and (replace or limit == "-1"):
                # This request resets every setting that it leaves out.
                config = {key: value for key, value, _, source, *_ in entries if source == _SET_ON_TOPIC}
                config["retention.bytes"] = str(size)
                (answer,) = await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, name, config)])
                code = answer.resources[0][0]
            if code:
                raise for_code(code)
    except (KafkaError, OSError) as error:
        log.warning("could not cap the size of topic %s (%s): set its retention.bytes to %d", name, error, size)


@asynccontextmanager
async def administering(connection: KafkaConnection) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(request_timeout_ms=10_000, **connection.client_options())
    try:
        await admin.start()
        yield admin
    finally:
        await admin.close()


async def _partition_counts(admin: AIOKafkaAdminClient, connection: KafkaConnection) -> dict[str, int]:
    # Asking for topics by name would let a broker create them with its own defaults.
    counts = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
    return {topic.name: count for topic in TOPICS if (count := counts.get(connection.topic(topic.name)))}


def _agreed_count(connection: KafkaConnection, found: dict[str, int]) -> int:
    existing = (found[topic.name] for topic in TOPICS if topic.keyed and topic.name in found)
    partitions = connection.partitions or next(existing, DEFAULT_PARTITIONS)
    for topic in TOPICS:
        needed = partitions if topic.keyed else 1
        if found.get(topic.name, needed) != needed:
            why = "its order matters"
            if topic.keyed:
                why = "the stage topics, their changelogs and TRIPCOIL_KAFKA_PARTITIONS must agree"
            name = connection.topic(topic.name)
            raise KafkaSetupError(f"topic {name} has {found[topic.name]} partitions and needs {needed}: {why}")
    return partitions


async def _create(admin: AIOKafkaAdminClient, connection: KafkaConnection, topics: list[Topic], count: int) -> None:
    replicas = connection.replication or await _most_replicas(admin, connection.topic(topics[0].name))
    durable = {"min.insync.replicas": str(max(1, replicas - 1))}
    wanted = [
        NewTopic(connection.topic(name), count if keyed else 1, replicas, topic_configs=config | durable)
        for name, keyed, config in topics
    ]
    for name, code, *detail in (await admin.create_topics(wanted)).topic_errors:
        if code == TopicAuthorizationFailedError.errno:
            raise KafkaSetupError(f"topic {name} is missing or hidden from this Kafka user, who may not create it")
        if code not in (0, TopicAlreadyExistsError.errno):
            error = for_code(code)(f"cannot create topic {name}: {detail[0] if detail else ''}")
            raise error if error.retriable else KafkaSetupError(error.args[0])


async def _most_replicas(admin: AIOKafkaAdminClient, topic: str) -> int:
    """Up to three. Metadata leaves out a broker that is down, while the controller counts it."""
    for replicas in (3, 2):
        answer = await admin.create_topics([NewTopic(topic, 1, replicas)], validate_only=True)
        if answer.topic_errors[0][1] != InvalidReplicationFactorError.errno:
            return replicas
    return 1
