"""Makes the stages' topics bounded queues: a collector refuses what the processors report that they cannot take."""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from aiokafka import OffsetAndMetadata, TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError

from tripcoil.detectors.guard_matching import REPORT
from tripcoil.detectors.step import Step
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.fair_queue import sender_of
from tripcoil.streams.kafka.formats import OutgoingRecord, partition_of
from tripcoil.streams.kafka.overload import BacklogReport, key_hash, sender_hash
from tripcoil.streams.kafka.topics import administering
from tripcoil.streams.stage import LINKER, SESSIONS, Outbox

ASK_EVERY = 1.0
STALE_AFTER = 10.0  # a report's processor has gone, and its successor may do better
UNREAD_BYTES_A_STEP = 10_000  # of the bound on the backlog, which makes room for some twenty times as many steps
# The rest of a refused request comes again, and only a session that is this quiet is sure to know it for a repeat.
QUIET_STEPS = 64

log = logging.getLogger(__name__)
Place = tuple[str, int]  # a stage and a partition


class Unread:
    """The bytes that this collector has written to a partition and no processor has read, to within a hundredth."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._ranges: deque[tuple[int, int]] = deque()  # the last offset of each, and its bytes

    @property
    def full(self) -> bool:
        return sum(size for _, size in self._ranges) > self._most

    def add(self, offset: int, size: int) -> None:
        if self._ranges and self._ranges[-1][1] < self._most // 100:
            size += self._ranges.pop()[1]
        self._ranges.append((offset, size))

    def read_to(self, offset: int) -> None:
        while self._ranges and self._ranges[0][0] < offset:
            self._ranges.popleft()


class Backpressure:
    def __init__(self, connection: KafkaConnection, partitions: int) -> None:
        self._connection = connection
        self._partitions = partitions
        self._unread: dict[Place, Unread] = defaultdict(lambda: Unread(connection.max_backlog * UNREAD_BYTES_A_STEP))
        self._refused: set[int] = set()
        self._full: set[Place] = set()

    def withhold(self, out: Outbox) -> str | None:
        """Takes out the steps that must wait, by whole sessions so that each keeps its order, and says why."""
        if not (self._refused or self._full):
            return None
        steps = [(stage, key, step) for stage, key, step in out.forwards if _is_exported(step)]
        reasons = {step.session: why for stage, key, step in steps if (why := self._objection(stage, key, step))}
        if not reasons:
            return None
        sizes = Counter(step.session for *_, step in steps)
        held = {session for session, size in sizes.items() if session in reasons or size > QUIET_STEPS}
        out.forwards = [each for each in out.forwards if not (_is_exported(each[2]) and each[2].session in held)]
        return next(iter(reasons.values()))

    def note_written(self, messages: Sequence[OutgoingRecord], offsets: Sequence[int]) -> None:
        for message, offset in zip(messages, offsets, strict=True):
            if message.topic in (LINKER, SESSIONS):
                self._unread[message.topic, message.partition].add(offset, len(message.value or b""))

    async def keep_informed(self) -> None:
        group, warned = self._connection.group("processors"), False
        while True:
            try:
                await self._follow(group)
            except GroupAuthorizationFailedError:
                if not warned:
                    log.warning("this Kafka user may not Describe the group %s, so its backlog has no bound", group)
                warned = True
                self._unread.clear()
                self._refused, self._full = set(), set()
                await asyncio.sleep(30)
            except (KafkaError, OSError):
                self._refused = set()
                await asyncio.sleep(ASK_EVERY)

    def take_reports(self, committed: Mapping[TopicPartition, OffsetAndMetadata], now: float) -> None:
        self._refused = set()
        for stage in (LINKER, SESSIONS):
            for partition in range(self._partitions):
                report = _report(committed.get(TopicPartition(self._connection.topic(stage), partition)))
                self._unread[stage, partition].read_to(report.read)
                self._refused.update(report.refused if now - report.at < STALE_AFTER else ())
        self._full = {place for place, unread in self._unread.items() if unread.full}

    async def _follow(self, group: str) -> None:
        async with administering(self._connection) as admin:
            while True:
                # A broker that is no longer the coordinator answers with nothing, so it is looked up each time.
                self.take_reports(await admin.list_consumer_group_offsets(group), time.time())
                await asyncio.sleep(ASK_EVERY)

    def _objection(self, stage: str, key: str, step: Step) -> str | None:
        if any(key_hash(name) in self._refused for name in (key, step.session, step.trace_id) if name):
            return f"session {step.session} sends more than the processors can judge"
        if sender_hash(sender := sender_of(step)) in self._refused:
            return f"{sender or 'this workflow'} sends more than the processors can judge"
        if (stage, partition_of(key, self._partitions)) in self._full:
            return "too much waits in Kafka for processors that are not reading it"
        return None


def _is_exported(record: object) -> bool:
    """An operator's command always gets through, and so does a check, whose caller must hear that it is halted."""
    return isinstance(record, Step) and record.source != REPORT


def _report(committed: Any) -> BacklogReport:
    """An offset that somebody else committed, such as Kafka's own tools, comes with none."""
    if committed is None:
        return BacklogReport(0.0, 0)
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(committed.metadata or "", type=BacklogReport)
    return BacklogReport(0.0, committed.offset)
