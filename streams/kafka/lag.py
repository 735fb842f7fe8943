"""How far the processors are behind, from the group's committed offsets and the ends of its topics."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError

from tripcoil.collector.admission import MAX_BACKLOG, Pressure, pressure_of
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import administering, consuming, retrying
from tripcoil.streams.kafka.topics import CHANGELOGS
from tripcoil.streams.stage import FLEET, LINKER

ASK_EVERY = 0.5
STOPPED_AFTER = 5.0  # with no commit, a partition's processor is taken to be away
MAX_SAMPLES = 1000
Offsets = Mapping[TopicPartition, int]
log = logging.getLogger(__name__)


class LinkerProgress(NamedTuple):
    at: float
    until: dict[int, float]  # by partition, the time up to which it had passed everything on


class Sample(NamedTuple):
    end: int
    at: float
    sent: int


class ConsumerLag:
    def __init__(self, connection: KafkaConnection, partitions: Mapping[str, int]) -> None:
        self.sent = 0  # steps, by this process
        self.pressure = Pressure.NONE
        self.linked = LinkerProgress(0.0, {})
        self.records: dict[TopicPartition, int] = {}
        self._connection = connection
        self._stages = {
            TopicPartition(connection.topic(stage), n): stage for stage in CHANGELOGS for n in range(partitions[stage])
        }
        self._unread: defaultdict[TopicPartition, deque[Sample]] = defaultdict(deque)
        self._moved: dict[TopicPartition, tuple[int, float]] = {}  # the committed offset, and since when
        self._excused: dict[TopicPartition, float] = {}  # seconds of lag from a failover or a restart

    async def run(self) -> None:
        await retrying("read the processors' lag", self._follow)

    def update(self, now: float, ends: Offsets, committed: Offsets) -> None:
        until, pressure, bound = dict(self.linked.until), Pressure.NONE, self._connection.max_backlog or MAX_BACKLOG
        for tp, end in ends.items():
            unread, offset = self._unread[tp], committed.get(tp, 0)
            self.records[tp] = max(end - offset, 0)
            if len(unread) < MAX_SAMPLES:
                unread.append(Sample(end, now, self.sent))
            while unread and unread[0].end <= offset:
                until |= {tp.partition: unread[0].at} if self._stages[tp] == LINKER else {}
                unread.popleft()
            if not unread or offset != self._moved.get(tp, [None])[0]:
                self._moved[tp] = offset, now
            seconds, steps = (now - unread[0].at, self.sent - unread[0].sent) if unread else (0.0, 0)
            is_away = now - self._moved[tp][1] > STOPPED_AFTER
            self._excused[tp] = seconds if is_away else min(seconds, self._excused.get(tp, 0.0))
            if self._stages[tp] != FLEET:
                pressure = max(pressure, pressure_of(steps, seconds - self._excused[tp], bound))
        self.pressure, self.linked = pressure, LinkerProgress(time.time(), until)

    async def offsets(self) -> AsyncGenerator[tuple[Offsets, Offsets]]:
        """The ends, even those inside an open transaction, and what the group has committed."""
        connection, uncommitted = self._connection, {"isolation_level": "read_uncommitted"}
        async with administering(connection) as admin, consuming(connection, **uncommitted) as kafka:
            while True:
                committed = await admin.list_consumer_group_offsets(connection.group("processors"))
                yield await kafka.end_offsets(list(self._stages)), {tp: each.offset for tp, each in committed.items()}

    async def _follow(self) -> None:
        with suppress(GroupAuthorizationFailedError):
            async with aclosing(self.offsets()) as offsets:
                while True:
                    self.update(time.time(), *await anext(offsets))
                    await asyncio.sleep(ASK_EVERY)
        log.warning("this Kafka user may not Describe the processors' group, so their backlog has no bound")
        await asyncio.Event().wait()
