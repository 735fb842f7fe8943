"""Takes export requests from the topics that an OpenTelemetry Collector's Kafka exporter writes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError

from tripcoil.collector.errors import Malformed, Unavailable
from tripcoil.collector.otlp.decode import Signal, decode
from tripcoil.collector.records import Batch
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import refusal
from tripcoil.streams.kafka.formats import OutgoingRecord, place
from tripcoil.streams.kafka.produce_batch import set_aside_value
from tripcoil.streams.kafka.topic_reader import close, reader
from tripcoil.streams.kafka.writer import Writer

Accept = Callable[[Batch], Awaitable[None]]
FIRST_LOOK_BACK = 600.0
log = logging.getLogger(__name__)


class _StartNearTheEnd(ConsumerRebalanceListener):  # type: ignore[misc]
    """A topic may hold days of runs that are long over, whose spend would count as today's."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        pass

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        consumer = self._consumer
        consumer.pause(*assigned)
        try:
            if new := [partition for partition in assigned if await consumer.committed(partition) is None]:
                ends = await consumer.end_offsets(new)
                recent = await consumer.offsets_for_times(
                    dict.fromkeys(new, int((time.time() - FIRST_LOOK_BACK) * 1e3))
                )
                for partition, first in recent.items():
                    consumer.seek(partition, first.offset if first else ends[partition])
        finally:
            consumer.resume(*assigned)


async def consume(connection: KafkaConnection, writer: Writer, topic: str, accept: Accept) -> None:
    signal: Signal = "logs" if "logs" in topic else "traces"
    while True:
        consumer = reader(connection, connection.group(f"collectors.{topic}"))
        try:
            await consumer.start()
            await _subscribe(consumer, topic)
            while True:
                if fetched := await consumer.getmany(timeout_ms=1000):
                    records = sorted(chain(*fetched.values()), key=lambda record: record.timestamp)
                    await writer.write(await _take(records, signal, accept))
                    # After a rebalance the new owner sends these again, and they count once.
                    with contextlib.suppress(CommitFailedError, IllegalStateError):
                        await consumer.commit({partition: each[-1].offset + 1 for partition, each in fetched.items()})
        except KafkaError as error:
            if lasting := refusal(error):
                raise lasting from None
            log.warning("could not read %s, and will try again: %s", topic, error)
        finally:
            await close(consumer)
        await asyncio.sleep(1)
        await writer.reachable.wait()


async def _subscribe(consumer: AIOKafkaConsumer, topic: str) -> None:
    """A Collector's topic often comes into being with its first export."""
    if topic not in await consumer.topics():
        log.warning("waiting for topic %s, which is missing or hidden from this Kafka user", topic)
        while topic not in await consumer.topics():  # noqa: ASYNC110
            await asyncio.sleep(1)
    consumer.subscribe([topic], listener=_StartNearTheEnd(consumer))


async def _take(records: Sequence[ConsumerRecord], signal: Signal, accept: Accept) -> list[OutgoingRecord]:
    """As one request, which is sorted by time as a whole: the exporter spreads a trace over partitions."""
    merged, rejects = Batch(), []
    try:
        for record in records:
            body = record.value or b""
            batch = decode(body, signal, "json" if body.startswith(b"{") else "protobuf")
            merged.spans += batch.spans
            merged.logs += batch.logs
            if batch.complaint:
                rejects.append(_noted(record, Malformed(batch.complaint)))
        await _insist(accept, merged)
    except Exception as error:
        if len(records) == 1:
            return [_noted(records[0], error)]
        return [reject for record in records for reject in await _take([record], signal, accept)]
    return rejects


def _noted(record: ConsumerRecord, error: Exception) -> OutgoingRecord:
    """The record itself is not copied, since it may hold whole prompts."""
    return set_aside_value(place(record), b"", error)


async def _insist(accept: Accept, batch: Batch) -> None:
    while True:
        try:
            return await accept(batch)
        except Unavailable:
            await asyncio.sleep(0.5)
