"""All that differs from Faust's own behaviour, which is why its version is pinned.

tests/kafka/test_faust_overrides.py takes out each override in turn, and shows what then goes wrong.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

import faust
from aiokafka import ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage
from mode import Service

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import consuming
from tripcoil.streams.kafka.store import Store

_FAUST_LOG = logging.getLogger("faust")  # or its subclasses would log their every step as tripcoil
STALLED_AFTER = 60.0
FETCH_WAIT_MS = 250  # Faust fixes it at 1500, which a partition that is resumed would have to sit out


class Fetch(ConsumerMessage):
    """A partition's whole fetch as one event, since Faust's work for an event costs more than judging a step.

    Its offset is the last that was read, which may be that of a transaction's marker.
    """

    def __init__(self, tp: TopicPartition, records: list[ConsumerRecord], offset: int, end: int, generation: int):
        super().__init__(tp.topic, tp.partition, offset, 0.0, 0, None, None, None, None, generation_id=generation)
        self.records, self.end, self.size = records, end, sum(each.serialized_value_size + 100 for each in records)


class Consumer(driver.Consumer, ConsumerRebalanceListener):  # type: ignore[misc]
    """Faust's own reads uncommitted records, and drops those of a paused partition. This one pauses in aiokafka."""

    app: "App"
    logger = _FAUST_LOG
    _offsets: Any = None  # by partition, the position that was last delivered; None during a rebalance

    def _new_consumer_thread(self) -> Any:
        return Service(loop=self.loop)  # Faust's thread keeps the process alive for as long as the broker is away

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.app.kafka.subscribe(list(topics), listener=self)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.app.consumer_generation_id += 1
        self._offsets = None
        self.app.on_rebalance_start()
        await super().on_partitions_revoked({TP(*tp) for tp in revoked})

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.app.consumer_generation_id += 1
        self._offsets = {}
        self.pause_partitions(assigned)
        await super().on_partitions_assigned(self.assignment(), self.app.consumer_generation_id)

    def assignment(self) -> set[TP]:
        return {TP(*tp) for tp in self.app.kafka.assignment()}

    def pause_partitions(self, tps: Any) -> None:
        self.app.kafka.pause(*(tp for tp in self.app.kafka.assignment() if tp in tps))

    def resume_partitions(self, tps: Any) -> None:
        self.app.kafka.resume(*(tp for tp in self.app.kafka.paused() if tp in tps))

    async def highwaters(self, *partitions: TP) -> Any:
        if self._offsets is not None and (actives := self.app.assignor.assigned_actives().intersection(partitions)):
            await self.app.before_recovery(self.app, {tp.partition for tp in actives})
        return await self.app.kafka.end_offsets([TopicPartition(*tp) for tp in partitions])

    async def earliest_offsets(self, *partitions: TP) -> Any:
        return await self.app.kafka.beginning_offsets([TopicPartition(*tp) for tp in partitions])

    async def seek_wait(self, partitions: Mapping[TP, int]) -> None:
        for tp, offset in partitions.items():
            self.app.kafka.seek(TopicPartition(*tp), offset)

    async def perform_seek(self) -> None:
        """aiokafka starts each input at the group's offset. Faust would seek there only after it has resumed."""

    async def verify_all_partitions_active(self) -> None:
        """It needs Faust's thread."""

    async def _drain_messages(self, fetcher: Any) -> None:
        app, kafka = self.app, self.app.kafka
        while not (self.should_stop or fetcher.should_stop):
            fetched = await kafka.getmany(timeout_ms=FETCH_WAIT_MS)
            offsets, generation = self._offsets, app.consumer_generation_id
            for tp in kafka.assignment() - kafka.paused() | fetched.keys():
                if offsets is None or offsets is not self._offsets or app.failure.done():
                    break
                if (end := kafka.highwater(tp)) is not None and (at := await kafka.position(tp)) != offsets.get(tp):
                    offsets[tp], app.progressed_at = at, time.monotonic()
                    await self.callback(Fetch(tp, fetched.get(tp, []), at - 1, end, generation))
            await asyncio.sleep(0.005)  # so that records gather


class Table(faust.Table):  # type: ignore[type-arg]
    """Its states are in a Store for each partition. Faust's stores write to the changelog outside our transactions."""

    app: "App"
    logger = _FAUST_LOG

    def __init__(self, app: "App", changelog: faust.TopicT, store: Callable[[TP], Store]) -> None:
        super().__init__(app, name=changelog.get_topic_name(), changelog_topic=changelog, recovery_buffer_size=2)
        self._store_of = store

    def persisted_offset(self, tp: TP) -> int:
        return self._store_of(tp).restored_to

    async def on_changelog_event(self, event: Any) -> None:
        try:
            self._store_of(event.message.tp).restore(event.message.records, event.message.offset)
        except Exception as error:  # Faust would log it, and go on without these states
            self.app.fail(error)


class App(faust.App):
    logger = _FAUST_LOG

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka_producer = enable_web = enable_sensors = False

    def __init__(self, connection: KafkaConnection, before_recovery: Callable[["App", set[int]], Awaitable[None]]):
        super().__init__(
            connection.group("processors"),
            broker=[f"kafka://{server}" for server in connection.servers],
            env={},  # Faust would obey variables such as BROKER_URL
            stream_buffer_maxsize=16,
            stream_wait_empty=False,
            table_standby_replicas=connection.standbys,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.transport.Consumer = Consumer  # type: ignore[misc]
        self.connection, self.before_recovery, self.progressed_at = connection, before_recovery, time.monotonic()
        self.failure: asyncio.Future[BaseException] = asyncio.Future()

    def FlowControlQueue(self, maxsize: int | None = None, **_: object) -> Any:
        """Faust empties its queues after each recovery, and so loses what a standby or an input has just fetched."""
        return super().FlowControlQueue(maxsize, clear_on_resume=False)

    async def on_first_start(self) -> None:
        """It would make a folder in the working directory."""

    @property
    def ready(self) -> bool:
        return self.tables.actives_ready and not (self.failure.done() or self.should_stop)

    def fail(self, error: BaseException | None) -> None:
        if error and not self.failure.done():
            self.failure.set_result(error)

    def watch(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        task.add_done_callback(lambda _: self.fail(None if task.cancelled() else task.exception()))
        return task

    async def run(self) -> None:
        """Only ever raises, and cannot be called twice."""
        options = {"group_id": self.conf.id, "partition_assignment_strategy": [self.assignor]}
        async with AsyncExitStack() as stack:
            self.kafka = await stack.enter_async_context(
                consuming(self.connection, fetch_max_wait_ms=FETCH_WAIT_MS, rebalance_timeout_ms=20_000, **options)
            )
            stack.push_async_callback(self._stop_every_service)
            stack.push_async_callback(self.on_partitions_revoked.send, set())
            stack.callback(self.watch(self.start()).cancel)
            while not (await asyncio.wait([self.failure], timeout=0.25))[0]:
                self.fail(self.crash_reason)
                if self.ready:
                    self.progressed_at = time.monotonic()
                    continue
                with suppress(TimeoutError):  # it waits for an assignment, and raises whatever keeps it from one
                    async with asyncio.timeout(0.25):
                        await self.kafka.getmany(TopicPartition("", 0))
                if time.monotonic() - self.progressed_at > STALLED_AFTER:  # Faust's recovery can end without a word
                    raise TimeoutError(f"no assignment or recovery for {STALLED_AFTER:.0f} s")
            raise self.failure.result()

    async def _stop_every_service(self) -> None:
        """If its stop is slow or fails, Faust leaves services running that cannot be cancelled."""
        services = [each for node in self.beacon.traverse() if isinstance(each := getattr(node, "data", node), Service)]
        for some in ([self], services):
            await asyncio.wait([asyncio.ensure_future(each.stop()) for each in some], timeout=2)
