"""Starts and stops the roles of one process."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tripcoil.collector.admission import Pressure
from tripcoil.collector.errors import Overloaded, Unavailable
from tripcoil.detectors.decisions import Decision, Ruling
from tripcoil.detectors.policy.file import policy_from_json
from tripcoil.detectors.policy.schema import Retention
from tripcoil.kafka_connection import POLICY_KEY, KafkaConnection
from tripcoil.streams.host import Load
from tripcoil.streams.kafka import otlp_topics
from tripcoil.streams.kafka.clients import connect, retrying
from tripcoil.streams.kafka.formats import OutgoingRecord, RecordBatch, encode
from tripcoil.streams.kafka.lag import ConsumerLag
from tripcoil.streams.kafka.materializer import ViewMaterializer
from tripcoil.streams.kafka.topics import CONTROL, DECISIONS, HISTORY, ensure_topics, limit_history
from tripcoil.streams.kafka.writer import PATIENCE, Writer
from tripcoil.streams.stage import SESSIONS, Observer, Outbox, Stage
from tripcoil.streams.view import View

if TYPE_CHECKING:
    from tripcoil.streams.kafka.processor import Processor

MAX_WAITING_BYTES = 32 << 20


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
        self.otlp_topics: dict[str, otlp_topics.Accept] = {}  # fill it before `start`
        self._connection, self._stages, self._view = connection, stages, view
        self._collects, self._observers = collects, observers
        self._materializer: ViewMaterializer | None = None
        self._processor: Processor | None = None
        self._history_size = 0.0
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Returns once the view has the commands in force, since agents believe what it tells them."""
        connection = self._connection
        self._partitions = partitions = await connect(connection, lambda: ensure_topics(connection))
        self._writer, self._lag = writer, lag = Writer(connection, partitions), ConsumerLag(connection, partitions)
        self._spawn(writer.run(), *([lag.run()] if self._collects or self._stages else []))
        if self._collects:
            self._spawn(self._keep_sending_watermarks())
            for topic, accept in self.otlp_topics.items():
                consume = partial(otlp_topics.consume, connection, writer, lag, topic, accept)
                self._spawn(retrying(f"read {topic}", consume))
        if self._stages:
            from tripcoil.streams.kafka.processor import Processor  # only this role pays for importing Faust

            self._processor = Processor(connection, partitions, self._stages, self._observers, lag)
            self._spawn(self._processor.run())
        try:
            if self._view:
                control = self._materializer = ViewMaterializer(connection, partitions, writer, self._view)
                await self._unless_failed(connect(connection, control.snapshots.identify))
                self._spawn(control.keep_sweeping(), control.snapshots.keep_cutting())
                self._spawn(*(reader.run() for reader in control.readers.values()))
                for topic in (CONTROL, DECISIONS):
                    await self._unless_failed(control.readers[topic].caught_up.wait())
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """What was acknowledged is in Kafka already. A client that fails as it closes can hide a cancellation."""
        ended = asyncio.gather(*self._tasks, return_exceptions=True)
        while [task for task in self._tasks if task.cancel()]:
            await asyncio.wait([ended], timeout=10)

    async def failure(self) -> None:
        await self._unless_failed(asyncio.Event().wait())

    def ready(self) -> bool:
        readers = self._materializer.readers.values() if self._materializer else ()
        is_judging = self._processor is None or bool(self._processor.app and self._processor.app.ready)
        return not self._writer.problem and is_judging and all(reader.caught_up.is_set() for reader in readers)

    def pressure(self) -> Pressure:
        return self._lag.pressure

    def load(self) -> Load:
        load = Load(0, self._writer.set_aside, {stage.name: 0 for stage in self._stages}, 0)
        return self._processor.add_load(load) if self._processor else load

    async def publish(self, out: Outbox) -> None:
        async with self._in_time() as deadline:
            self._writer.batch.add(out)
            self._lag.sent += len(out.forwards)
            written = await self._writer.flush()
        for observer in self._observers if out.history else ():
            observer(out)
        with suppress(TimeoutError):  # so that the caller's next request sees this one's effect
            async with asyncio.timeout_at(deadline):
                for (topic, n), offset in written.items() if out.commands or out.history else ():
                    if reader := self._materializer and self._materializer.readers.get(topic):
                        await reader.until(lambda: reader.offsets[n] > offset)  # noqa: B023

    async def decide(self, decision: Decision) -> Ruling:
        assert self._materializer, "only the control role decides"
        async with self._in_time():
            return await self._materializer.decide(decision)

    async def publish_policy(self, encoded: bytes) -> None:
        self._writer.flush(OutgoingRecord(CONTROL, encoded, POLICY_KEY))
        if (size := policy_from_json(encoded).retention.max_size) != self._history_size:
            was_set, self._history_size = bool(self._history_size) or size != Retention().max_size, size
            self._limiting = asyncio.create_task(
                limit_history(self._connection, int(size) // self._partitions[HISTORY], replace=was_set)
            )

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[float | None]:
        if problem := self._writer.problem:  # or a claim would be granted to nobody when Kafka is back
            raise Unavailable(problem)
        if self._writer.batch.size > MAX_WAITING_BYTES:
            raise Overloaded("more is arriving than Kafka takes")
        try:
            async with asyncio.timeout(PATIENCE) as patience:
                yield patience.when()
        except TimeoutError:
            raise Unavailable("Kafka did not answer in time") from None

    async def _keep_sending_watermarks(self) -> None:
        """They are the processors' clock. Without them no timer fires, and a long break is known as an outage."""
        while True:
            watermark, count = encode(RecordBatch(time.time(), [])), self._partitions[SESSIONS]
            await self._writer.flush(*(OutgoingRecord(SESSIONS, watermark, partition=n) for n in range(count)))
            await asyncio.sleep(1)

    def _spawn(self, *jobs: Coroutine[Any, Any, None]) -> None:
        self._tasks += map(asyncio.create_task, jobs)

    async def _unless_failed(self, waiting: Coroutine[Any, Any, object]) -> None:
        waiter = asyncio.create_task(waiting)
        try:
            done, _ = await asyncio.wait([waiter, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiter.cancel()
        for task in done:
            task.result()
