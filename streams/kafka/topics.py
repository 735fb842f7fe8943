"""tripcoil's topics: made if missing, and checked if someone made them beforehand."""

import asyncio
import logging
from contextlib import suppress

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tripcoil.detectors.policy.schema import Retention
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import administering
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.stage import FLEET, LINKER, SESSIONS

CONTROL, DECISIONS, HISTORY = "control", "decisions", "history"
DEAD_LETTERS, SET_ASIDE = "dead-letters", "set-aside"
CHANGELOGS = {stage: f"{stage}-changelog" for stage in (LINKER, SESSIONS, FLEET)}
KEYED = (*CHANGELOGS, *CHANGELOGS.values(), HISTORY)  # any other topic has one partition
DEFAULT_PARTITIONS = 6
_HOUR, _DAY = 3_600_000, 86_400_000
_SET_ON_TOPIC = 1  # Kafka's DYNAMIC_TOPIC_CONFIG
log = logging.getLogger(__name__)

Settings = dict[str, str | int]
# Only closed segments are compacted or deleted. Brokers compress for less than a client in Python.
_COMPACTED: Settings = {"cleanup.policy": "compact", "segment.ms": 600_000, "max.compaction.lag.ms": _HOUR}
_COMPACTED["delete.retention.ms"] = _HOUR  # by default, each ended session's tombstone would stay for a day
_LOG: Settings = {"cleanup.policy": "delete", "segment.ms": 6 * _HOUR, "compression.type": "lz4"}
TOPICS: dict[str, Settings] = {
    **dict.fromkeys(CHANGELOGS, _LOG | {"retention.ms": 3 * _DAY}),
    **dict.fromkeys([*CHANGELOGS.values(), CONTROL], _COMPACTED | {"segment.bytes": 64 << 20}),
    DECISIONS: {"cleanup.policy": "delete", "retention.ms": -1},  # the control role cuts it: see snapshots.py
    HISTORY: _LOG | {"retention.ms": 14 * _DAY},
    **dict.fromkeys([DEAD_LETTERS, SET_ASIDE], _LOG | {"retention.ms": 30 * _DAY}),
}
# For a managed service that refuses ours. A setting that is still refused is left out, unless data depends on it.
_SECOND_CHOICES = {"segment.ms": 6 * _HOUR, "max.compaction.lag.ms": 6 * _HOUR, "retention.ms": 90 * _DAY}
_ESSENTIAL = ("cleanup.policy", "retention.ms")


async def ensure_topics(connection: KafkaConnection) -> dict[str, int]:
    """Returns the number of partitions of each."""
    if unknown := {topic for topic, _ in connection.topic_settings} - {"", *TOPICS}:
        raise KafkaSetupError(f"TRIPCOIL_KAFKA_TOPIC_CONFIG names {min(unknown)}; the topics are {', '.join(TOPICS)}")
    while True:
        found = await partition_counts(connection)
        count = connection.partitions or next((found[name] for name in KEYED if name in found), DEFAULT_PARTITIONS)
        for name, has in found.items():
            if has != (needs := count if name in KEYED else 1) and name != HISTORY:
                advice = "see `tripcoil repartition --help`" if name in KEYED else "its order matters"
                raise KafkaSetupError(f"{connection.topic(name)} has {has} partitions and needs {needs}: {advice}")
        if not (missing := [name for name in TOPICS if name not in found]):
            return found
        async with administering(connection) as admin:
            await _create(admin, connection, {name: count if name in KEYED else 1 for name in missing})
        await asyncio.sleep(0.2)  # brokers hear of a new topic a moment later


async def partition_counts(connection: KafkaConnection) -> dict[str, int]:
    async with administering(connection) as admin:  # a broker might create a topic that is asked for by name
        counts = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
    return {name: count for name in TOPICS if (count := counts.get(connection.topic(name)))}


async def _create(admin: AIOKafkaAdminClient, connection: KafkaConnection, counts: dict[str, int]) -> None:
    async def allows(replicas: int, settings: Settings) -> bool:
        trial = NewTopic(connection.topic(min(counts)), 1, replicas, topic_configs=_as_text(settings))
        code = (await admin.create_topics([trial], validate_only=True)).topic_errors[0][1]
        refusals = errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError
        return errors.for_code(code) not in (refusals if settings else (errors.InvalidReplicationFactorError,))

    # Metadata leaves out a broker that is down, while the controller counts it.
    replicas = connection.replication or next(iter([each for each in (3, 2) if await allows(each, {})]), 1)
    wanted = []
    for name, count in counts.items():
        theirs = connection.settings_of(name)
        ours = TOPICS[name] | {"min.insync.replicas": max(1, replicas - 1)}
        ours |= {"retention.bytes": int(Retention().max_size) // count} if name == HISTORY else {}
        for key in () if await allows(replicas, ours) else ours.keys() - theirs.keys():
            if not await allows(replicas, {key: (refused := ours[key])}):
                if key in _SECOND_CHOICES and await allows(replicas, {key: _SECOND_CHOICES[key]}):
                    ours[key] = _SECOND_CHOICES[key]
                elif key not in _ESSENTIAL:
                    del ours[key]
                log.warning("Kafka refuses %s=%s on %s; using %s", key, refused, name, ours.get(key, "its default"))
        wanted.append(NewTopic(connection.topic(name), count, replicas, topic_configs=_as_text(ours | theirs)))
    for name, code, *detail in (await admin.create_topics(wanted)).topic_errors:
        if code == errors.TopicAuthorizationFailedError.errno:
            raise KafkaSetupError(f"topic {name} is missing or hidden from this Kafka user, who may not create it")
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            error = errors.for_code(code)(f"cannot create topic {name}: {detail[0] if detail else ''}")
            raise error if error.retriable else KafkaSetupError(f"{error.args[0]} (see TRIPCOIL_KAFKA_TOPIC_CONFIG)")


def _as_text(settings: Settings) -> dict[str, str]:
    return {key: str(value) for key, value in settings.items() if value != ""}


async def limit_history(connection: KafkaConnection, size: int, replace: bool) -> None:
    """Caps each partition of the history topic in bytes. A cap that it has already stays, unless `replace`."""
    if "retention.bytes" in connection.settings_of(HISTORY):
        return
    name = connection.topic(HISTORY)
    with suppress(errors.KafkaError, OSError):
        async with administering(connection) as admin:
            (answer,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
            code, *_, entries = answer.resources[0]
            # The request to alter them resets every setting that it leaves out.
            settings = {key: value for key, value, _, source, *_ in entries if source == _SET_ON_TOPIC}
            limit, settings["retention.bytes"] = settings.get("retention.bytes", "-1"), str(size)
            if not code and limit != str(size) and (replace or limit == "-1"):
                (answer,) = await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, name, settings)])
                code = answer.resources[0][0]
            if not code or (code == errors.TopicAuthorizationFailedError.errno and not (replace or entries)):
                return
    log.warning("could not cap the size of topic %s: set its retention.bytes to %d", name, size)
