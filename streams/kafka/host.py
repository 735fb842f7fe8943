"""Starts and stops the roles of one process."""

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from tripcoil.collector.errors import Overloaded, Unavailable
from tripcoil.detectors.decisions import Claim, Decision, Ruling, Settle
from tripcoil.detectors.policy.file import policy_from_json
from tripcoil.detectors.policy.schema import Retention
from tripcoil.kafka_connection import POLICY_KEY, KafkaConnection
from tripcoil.streams.host import Load
from tripcoil.streams.kafka import otlp_topics
from tripcoil.streams.kafka.backpressure import Backpressure
from tripcoil.streams.kafka.connect import connect
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.formats import OutgoingRecord
from tripcoil.streams.kafka.materializer import ViewMaterializer
from tripcoil.streams.kafka.publisher import PATIENCE, Publisher
from tripcoil.streams.kafka.topics import CONTROL, DECISIONS, HISTORY, ensure_topics, limit_history
from tripcoil.streams.kafka.writer import Writer
from tripcoil.streams.stage import Observer, Outbox, Stage
from tripcoil.streams.view import View

if TYPE_CHECKING:
    from tripcoil.streams.kafka.processor import Processor


class KafkaHost:
    def __init__(
        self,
        connection: KafkaConnection,
        stages: Sequence[Stage[Any]] = (),
        view: View | None = None,
        *,
        collects: bool = False,
        observers: Sequence[Observer] = (),
    ) -> None:
        """`stages` give this process the processor role, `view` the control role, `collects` the collector role."""
        self._connection = connection
        self._stages = stages
        self._collects = collects
        self._observers = observers
        self._writer = Writer(connection)
        self._materializer = ViewMaterializer(connection, self._writer, view) if view else None
        self._publisher: Publisher | None = None
        self._backpressure: Backpressure | None = None
        self._processor: Processor | None = None
        self._otlp_topics: list[tuple[str, otlp_topics.Accept]] = []
        self._history_size = 0.0
        self._limiting: asyncio.Task[None] | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def consume_otlp(self, topic: str, accept: otlp_topics.Accept) -> None:
        """Call before `start`."""
        self._otlp_topics.append((topic, accept))

    async def start(self) -> None:
        """Returns once the view has the commands in force, since agents believe what it tells them."""
        # In an outage they log each of a hundred attempts a second. What matters is logged once, from here.
        for library in ("aiokafka", "faust", "mode"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        try:
            self._start_roles(await connect(self._connection, self._prepare))
            if self._materializer:
                await self._unless_failed(self._materializer.readers[CONTROL].caught_up.wait())
                await self._unless_failed(self._materializer.readers[DECISIONS].caught_up.wait())
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """What was acknowledged is in Kafka already. A last checkpoint spares the next processor redoing it."""
        if self._processor:
            with contextlib.suppress(TimeoutError, KafkaSetupError, sqlite3.Error):
                await asyncio.wait_for(self._processor.checkpoint(), 5)
        self._tasks += [self._limiting] if self._limiting else []
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._writer.close()

    async def failure(self) -> None:
        await self._unless_failed(asyncio.Event().wait())

    def ready(self) -> bool:
        readers = self._materializer.readers.values() if self._materializer else ()
        return (
            self._publisher is not None
            and self._writer.reachable.is_set()
            and not self._publisher.stuck
            and all(topic_reader.caught_up.is_set() for topic_reader in readers)
            and (self._processor is None or self._processor.running)
        )

    def load(self) -> Load:
        load = Load(0, self._writer.set_aside, {stage.name: 0 for stage in self._stages}, 0)
        for task in self._processor.tasks if self._processor else ():
            load.backlog += max(task.end - task.offset, 0)
            load.keys[task.stage.name] += len(task.stored)
            load.bytes += task.stored.size
        return load

    async def publish(self, out: Outbox) -> None:
        """Quiet sessions' steps are taken even from a request that is refused for another's."""
        objection = self._backpressure and self._backpressure.withhold(out)
        if out.forwards or out.commands or out.history:
            await self._deliver(out)
        if objection:
            raise Overloaded(objection)

    async def _deliver(self, out: Outbox) -> None:
        deadline = asyncio.get_running_loop().time() + PATIENCE
        async with self._publishing() as publisher:
            publisher.batch().add(out)
            offsets = await publisher.written()
        for observer in self._observers if out.history else ():
            observer(out)
        if self._materializer and (out.commands or out.history):
            # So that the caller's next request sees this one's effect.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    for topic in offsets.keys() & {CONTROL, HISTORY}:
                        await self._materializer.readers[topic].passed(offsets[topic])

    async def decide(self, decision: Decision) -> Ruling:
        assert self._materializer, "only the control role decides"
        with self._materializer.asking(decision) as (message, ruling):
            async with self._publishing() as publisher:
                publisher.batch().add_message(message)
                try:
                    await publisher.written()
                    return await ruling
                except asyncio.CancelledError:  # out of patience, and the record may yet reach the log
                    if isinstance(decision, Claim):
                        publisher.send_soon(_withdrawal(decision))
                    raise

    async def publish_policy(self, encoded: bytes) -> None:
        assert self._publisher, "the host has not been started"
        self._publisher.send_soon(OutgoingRecord(CONTROL, encoded, POLICY_KEY))
        if (size := policy_from_json(encoded).retention.max_size) != self._history_size:
            was_set, self._history_size = bool(self._history_size) or size != Retention().max_size, size
            self._limiting = asyncio.create_task(limit_history(self._connection, int(size), replace=was_set))

    @contextlib.asynccontextmanager
    async def _publishing(self) -> AsyncIterator[Publisher]:
        # Refusing outright matters to a claim, which would otherwise be granted to nobody when Kafka is back.
        if self._publisher is None or not self._writer.reachable.is_set():
            raise Unavailable("Kafka cannot be reached")
        try:
            async with asyncio.timeout(PATIENCE):
                yield self._publisher
        except TimeoutError:
            raise Unavailable("Kafka did not answer in time") from None

    async def _prepare(self) -> int:
        partitions = await ensure_topics(self._connection)
        if self._materializer:
            await self._materializer.identify()
        return partitions

    def _start_roles(self, partitions: int) -> None:
        connection, writer = self._connection, self._writer
        self._backpressure = Backpressure(connection, partitions)
        self._publisher = Publisher(writer, partitions, self._backpressure.note_written)
        jobs = [self._publisher.run(), writer.keep_probing()]
        if self._collects:
            jobs += [self._publisher.keep_sending_watermarks(), self._backpressure.keep_informed()]
            jobs += [otlp_topics.consume(connection, writer, topic, accept) for topic, accept in self._otlp_topics]
        if self._stages:
            from tripcoil.streams.kafka.processor import Processor  # only this role pays for importing Faust

            self._processor = Processor(connection, writer, partitions, self._stages, self._observers)
            jobs += [self._processor.run(), self._processor.keep_checkpointing(), self._processor.keep_reporting()]
        if self._materializer:
            jobs += [self._materializer.keep_sweeping(), self._materializer.snapshots.keep_cutting()]
            jobs += [topic_reader.run() for topic_reader in self._materializer.readers.values()]
        self._tasks = [asyncio.create_task(job) for job in jobs]

    async def _unless_failed(self, waiting: Coroutine[Any, Any, object]) -> None:
        waiter = asyncio.create_task(waiting)
        try:
            done, _ = await asyncio.wait([waiter, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiter.cancel()
        for task in done:
            task.result()


def _withdrawal(claim: Claim) -> OutgoingRecord:
    """Or a write that was granted to nobody would block its own retry."""
    failed = Settle(id=f"{claim.id}.withdrawn", at=claim.at, claim=claim.id, outcome="failed")
    return OutgoingRecord(DECISIONS, msgspec.json.encode(failed), failed.id.encode())
