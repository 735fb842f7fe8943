"""The processor role. Faust assigns partitions, restores their tables, keeps standbys and runs the agent."""

import asyncio
import logging
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import faust
from faust.types import TP

from tripcoil.collector.time_slices import yield_cpu
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.host import Load
from tripcoil.streams.kafka.errors import KafkaSetupError, TopicLost, raise_if_lasting
from tripcoil.streams.kafka.faust_overrides import App, Fetch, Table
from tripcoil.streams.kafka.lag import ConsumerLag
from tripcoil.streams.kafka.store import Store
from tripcoil.streams.kafka.task import Task
from tripcoil.streams.kafka.topics import CHANGELOGS
from tripcoil.streams.stage import Observer, Stage
from tripcoil.streams.state_cache import DECODED_STATES

COMMIT_EVERY = 0.01  # at most, over all partitions, since a transaction costs as much as judging fifty steps
INBOX_BYTES = 256 << 10  # past this, a partition's input is paused and waits in Kafka
HINT_AFTER = 10.0
NO_TRANSACTION_LOG = "waiting for Kafka's transaction log: it needs transaction.state.log.replication.factor brokers up"
log = logging.getLogger(__name__)


class Processor:
    def __init__(
        self,
        connection: KafkaConnection,
        partitions: Mapping[str, int],
        stages: Sequence[Stage[Any]],
        observers: Sequence[Observer],
        lag: ConsumerLag,
    ) -> None:
        self.app: App | None = None
        self._connection, self._partitions, self._observers, self._lag = connection, partitions, observers, lag
        self._stages = {connection.topic(CHANGELOGS[stage.name]): stage for stage in stages}
        self._stores: dict[TP, Store] = {}  # by changelog partition: the active ones and the standbys
        self._tasks: dict[Task, asyncio.Task[None]] = {}
        self._inboxes: defaultdict[int, list[Fetch]] = defaultdict(list)
        self._arrived: dict[int, asyncio.Event] = {}
        self._judging = asyncio.Lock()
        self._set_aside = 0

    def add_load(self, load: Load) -> Load:
        load.backlog = sum(records for tp, records in self._lag.records.items() if tp.partition in self._arrived)
        load.set_aside += self._set_aside
        for store in self._stores.values():
            keys, size = store.size()
            load.keys[store.stage.name] += keys if store.partition in self._arrived else 0
            load.bytes += size
        return load

    async def run(self) -> None:
        """After a fault it joins the group afresh, and goes on from what was committed."""
        while True:
            try:
                await self._build_app().run()
            except sqlite3.Error as error:
                raise KafkaSetupError(f"a processor cannot keep its states on disk; see TMPDIR: {error}") from None
            except Exception as error:
                raise_if_lasting(error)
                log.warning("the processor starts again: %r", error)
            await asyncio.sleep(1)

    def _build_app(self) -> App:
        app = self.app = App(self._connection, before_recovery=self._start_tasks)
        raw: dict[str, Any] = {"key_serializer": "raw", "value_serializer": "raw", "acks": False, "allow_empty": True}
        for changelog in self._stages:
            app.tables.add(Table(app, app.topic(changelog, **raw), self._store))
        app.agent(app.topic(*map(self._connection.topic, CHANGELOGS), **raw), name="judge")(self._agent)
        app.on_partitions_revoked.connect(self._stop_tasks)
        app.on_rebalance_complete.connect(self._drop_unassigned_stores)
        return app

    async def _agent(self, stream: faust.StreamT[Any]) -> None:
        """It never waits for a task, so that one slow partition holds up no other."""
        async for event in stream.events():
            if isinstance(fetch := event.message, Fetch) and fetch.partition in self._arrived:
                (inbox := self._inboxes[fetch.partition]).append(fetch)
                self._arrived[fetch.partition].set()
                if sum(each.size for each in inbox) > INBOX_BYTES:
                    stream.app.consumer.pause_partitions([fetch.tp])

    def _store(self, changelog: TP) -> Store:
        if changelog not in self._stores:
            self._stores[changelog] = Store(self._stages[changelog.topic], changelog.partition)
        return self._stores[changelog]

    async def _drop_unassigned_stores(self, app: Any, /, *__: object, **_: object) -> None:
        self._stores = {tp: self._stores[tp] for tp in app.consumer.assignment() if tp in self._stores}

    async def _start_tasks(self, app: App, partitions: set[int]) -> None:
        """Fences their last owners first, so that the changelogs cannot grow while Faust reads them."""
        await self._stop_tasks()
        for partition in partitions:
            task = Task(self._connection, self._partitions, [self._store(TP(name, partition)) for name in self._stages])
            self._arrived[partition] = asyncio.Event()
            self._tasks[task] = app.watch(self._work(app, task))
        hint = asyncio.get_running_loop().call_later(HINT_AFTER, log.warning, NO_TRANSACTION_LOG)  # aiokafka is silent
        try:
            await asyncio.gather(*(task.producer.start() for task in self._tasks))
        finally:
            hint.cancel()

    async def _stop_tasks(self, *_: object, **__: object) -> None:
        """A commit that is under way may finish. All later work is dropped, and is done again from the input."""
        tasks, self._tasks, self._arrived, self._inboxes = self._tasks, {}, {}, defaultdict(list)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                for task in tasks:
                    await task.committing.acquire()
        for working in tasks.values():
            working.cancel()
        await asyncio.gather(*(task.producer.discard() for task in tasks))

    async def _work(self, app: App, task: Task) -> None:
        arrived, loop = self._arrived[task.partition], asyncio.get_running_loop()
        while await arrived.wait():
            await self._judging.acquire()  # one task at a time, so that the others' commits get their turns
            next_turn = loop.time() + COMMIT_EVERY
            try:
                arrived.clear()
                fetches = self._inboxes.pop(task.partition, [])
                app.consumer.resume_partitions({fetch.tp for fetch in fetches})
                for fetch in fetches:
                    await self._judge(task, fetch)
                task.run_timers(self._lag.linked)
            finally:
                loop.call_at(next_turn, self._judging.release)
            self._set_aside += sum(len(stage.store.rejects) for stage in task.stages.values())
            await task.commit(self._observers)

    async def _judge(self, task: Task, fetch: Fetch) -> None:
        stage = task.stages[fetch.topic]
        stage.cache.most_decoded = DECODED_STATES // max(len(self._tasks), 1)
        if fetch.end < stage.checkpoint.offset:
            raise TopicLost(fetch.topic)
        for record in fetch.records:
            stage.apply(record)
            await (yield_cpu() if record.serialized_value_size > INBOX_BYTES // 16 else asyncio.sleep(0))
        stage.checkpoint.offset = max(stage.checkpoint.offset, fetch.offset + 1)  # past any transaction markers
