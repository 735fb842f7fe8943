"""The processor role. It delivers what records gave rise to, then writes states, then commits."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from aiokafka import ConsumerRecord
from faust.types import TP

from tripcoil.collector.scheduler import yield_cpu
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import KafkaSetupError, refusal
from tripcoil.streams.kafka.faust_worker import Fetched, Worker
from tripcoil.streams.kafka.overload import BacklogReport
from tripcoil.streams.kafka.poll_cycle import PollCycle
from tripcoil.streams.kafka.task import PartitionTask
from tripcoil.streams.kafka.topics import changelog_of
from tripcoil.streams.kafka.writer import Writer
from tripcoil.streams.stage import SESSIONS, Observer, Stage
from tripcoil.streams.state_cache import DECODED_STATES

CHECKPOINT_EVERY = 5.0
REPORT_EVERY = 1.0  # while collectors are to refuse somebody
MAX_UNSAVED_KEYS = 10_000  # a checkpoint holds their states in memory
# Work that is redone is passed on again, and the next stage knows a repeat only among a key's last 2,048 records.
MAX_REDONE_PER_KEY = 1000
log = logging.getLogger(__name__)


class Processor:
    def __init__(
        self,
        connection: KafkaConnection,
        writer: Writer,
        partitions: int,
        stages: Sequence[Stage[Any]],
        observers: Sequence[Observer],
    ) -> None:
        self._connection = connection
        self._writer = writer
        self._partitions = partitions
        self._observers = observers
        self._stages = {connection.topic(stage.name): stage for stage in stages}
        self._changelogs = {connection.topic(s.name): connection.topic(changelog_of(s.name)) for s in stages}
        self._inputs = {changelog: topic for topic, changelog in self._changelogs.items()}
        self._tasks: dict[TP, PartitionTask] = {}
        self._worker: Worker | None = None
        self._working = asyncio.Lock()  # held while states are ahead of what has been delivered
        self._checkpointing = asyncio.Lock()

    @property
    def running(self) -> bool:
        return self._worker is not None and self._worker.running

    @property
    def behind(self) -> bool:
        return any(task.queue.steps for task in self.tasks)

    @property
    def tasks(self) -> Iterable[PartitionTask]:
        return self._tasks.values()

    async def run(self) -> None:
        """Faust gives up on some of the faults of a broker that comes and goes, so it is started again."""
        while True:
            worker = self._worker = Worker(self._connection, self._changelogs, self)
            try:
                await worker.run()
            except sqlite3.Error as error:
                raise _no_room(error) from None
            except Exception as error:
                if lasting := refusal(error):
                    raise lasting from None
                log.warning("the processor starts again (%s: %s)", type(error).__name__, error)
            finally:
                self.assigned(set())
                await worker.leave()
            await asyncio.sleep(1)
            await self._writer.reachable.wait()

    async def keep_checkpointing(self) -> None:
        while True:
            await asyncio.sleep(CHECKPOINT_EVERY)
            try:
                await self.checkpoint()
            except sqlite3.Error as error:
                raise _no_room(error) from None

    async def keep_reporting(self) -> None:
        """Every commit carries a report. These extra ones let collectors hear of overload, and of its end, sooner."""
        was_overloaded = False
        while True:
            await asyncio.sleep(REPORT_EVERY)
            overloaded = any(task.backlog.refused(task.queue) for task in self.tasks)
            if (overloaded or was_overloaded) and self.running:
                await self._commit(self._tasks)
            was_overloaded = overloaded

    def assigned(self, inputs: set[TP]) -> None:
        kept, bound = self._tasks, self._connection.max_backlog
        self._tasks = {tp: kept.get(tp) or PartitionTask(self._stages[tp.topic], tp.partition, bound) for tp in inputs}
        partitions = len({tp.partition for tp in inputs})
        for task in self.tasks:
            task.cache.most_decoded = DECODED_STATES // partitions

    async def revoked(self) -> None:
        """A task that its changelog fully covers is kept, since most partitions come straight back."""
        await self.checkpoint()
        self._tasks = {tp: task for tp, task in self._tasks.items() if not task.unsaved}

    def positions(self) -> dict[TP, int]:
        return {tp: task.resume(time.time()) for tp, task in self._tasks.items()}

    def restored_to(self, changelog: TP) -> int:
        task = self._tasks.get(TP(self._inputs[changelog.topic], changelog.partition))
        return task.restored_to if task else -1

    async def restore(self, changelog: TP, records: Sequence[ConsumerRecord]) -> None:
        task = self._tasks.get(TP(self._inputs[changelog.topic], changelog.partition))
        if task and (rejects := task.restore(records)):
            await self._writer.write(rejects)

    async def process(self, fetched: Mapping[TP, Fetched]) -> None:
        await self._do_round(fetched)
        while self.running and any(task.full for task in self.tasks):  # the rest waits in Kafka
            await self._do_round({})

    async def checkpoint(self) -> None:
        async with self._checkpointing:
            if not (any(task.unsaved for task in self.tasks) and await self._still_owner()):
                return
            try:
                saved = await self._save()
            except BaseException:
                self.assigned(set())  # they no longer know which of their states are unwritten
                raise
            if saved:
                await self._commit(saved)

    async def _save(self) -> dict[TP, PartitionTask]:
        tasks, snapshots, offsets = {}, [], []
        for tp, task in list(self._tasks.items()):
            async with self._working:  # one at a time, so that judging goes on in between
                if task.unsaved and self._tasks.get(tp) is task:
                    tasks[tp] = task
                    snapshots.append(task.snapshot())
                    offsets.append(task.offset)
            await asyncio.sleep(0)
        await self._writer.write([state for states, _ in snapshots for state in states])
        written = await self._writer.write([checkpoint for _, checkpoint in snapshots])
        for task, offset, changelog_offset in zip(tasks.values(), offsets, written, strict=True):
            task.checkpointed, task.restored_to = offset, changelog_offset
        return tasks

    async def _do_round(self, fetched: Mapping[TP, Fetched]) -> None:
        async with self._working:
            try:
                await self._judge_and_deliver(fetched)
            except BaseException:
                self.assigned(set())  # or a checkpoint could vouch for work that was never delivered
                raise
        applied = [task.applied for task in self.tasks if task.applied]
        busiest = max((max(each.values()) for each in applied), default=0)
        if busiest > MAX_REDONE_PER_KEY or sum(map(len, applied)) > MAX_UNSAVED_KEYS:
            await self.checkpoint()

    async def _still_owner(self) -> bool:
        """A process that was frozen or cut off must not write over the work of its successor."""
        return self._worker is not None and (self._worker.surely_member or await self._commit(self._tasks))

    async def _commit(self, tasks: Mapping[TP, PartitionTask]) -> bool:
        offsets = {tp: (task.checkpointed, _report(task)) for tp, task in tasks.items()}
        return self._worker is not None and await self._worker.commit_offsets(offsets)

    async def _judge_and_deliver(self, fetched: Mapping[TP, Fetched]) -> None:
        this_round = PollCycle(list(self.tasks), self._partitions)
        for tp, task in list(self._tasks.items()):
            if self._tasks.get(tp) is task and (tp in fetched or task.queue.steps):
                this_round.work(task, fetched.get(tp))
                await (yield_cpu() if task.stage.name == SESSIONS else asyncio.sleep(0))  # to the other roles
        if not await self._still_owner():
            raise RuntimeError("its partitions have been given to another")
        await self._writer.write(this_round.finish())
        for out in this_round.outboxes:
            for observer in self._observers:
                observer(out)


def _report(task: PartitionTask) -> str:
    return msgspec.json.encode(BacklogReport(time.time(), task.read, task.backlog.refused(task.queue))).decode()


def _no_room(error: sqlite3.Error) -> KafkaSetupError:
    return KafkaSetupError(f"a processor cannot keep its states in the temporary folder; see TMPDIR: {error}")
