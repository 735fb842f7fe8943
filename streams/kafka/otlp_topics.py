"""Takes export requests from the topics that an OpenTelemetry Collector's Kafka exporter writes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import chain

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from tripcoil.collector.errors import Malformed, Unavailable
from tripcoil.collector.otlp.decode import Signal, decode
from tripcoil.collector.records import Batch
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import consuming
from tripcoil.streams.kafka.formats import OutgoingRecord, set_aside
from tripcoil.streams.kafka.lag import ConsumerLag
from tripcoil.streams.kafka.writer import Writer

Accept = Callable[[Batch], Awaitable[None]]
FIRST_LOOK_BACK = 600.0  # a topic may hold days of runs that are long over, whose spend would count as today's
log = logging.getLogger(__name__)


async def consume(connection: KafkaConnection, writer: Writer, lag: ConsumerLag, topic: str, accept: Accept) -> None:
    async with consuming(connection, group_id=connection.group(f"collectors.{topic}")) as consumer:
        while topic not in await consumer.topics():  # a Collector's topic often comes into being with its first export
            log.warning("waiting for topic %s, which is missing or hidden from this Kafka user", topic)
            await asyncio.sleep(1)
        consumer.subscribe([topic])
        begun: set[TopicPartition] = set()
        while True:
            (consumer.pause if lag.pressure else consumer.resume)(*consumer.assignment())
            fetched = await consumer.getmany(timeout_ms=500)
            with suppress(CommitFailedError, IllegalStateError):  # the new owner sends these again, and they count once
                for tp in fetched.keys() - begun:
                    begun.add(tp)
                    if await consumer.committed(tp) is None:
                        end = (await consumer.end_offsets([tp]))[tp]
                        first = (await consumer.offsets_for_times({tp: int((time.time() - FIRST_LOOK_BACK) * 1e3)}))[tp]
                        if (start := first.offset if first else end) > fetched[tp][-1].offset:
                            consumer.seek(tp, start)
                        fetched[tp] = [record for record in fetched[tp] if record.offset >= start]
                if records := sorted(chain(*fetched.values()), key=lambda record: record.timestamp):
                    await writer.flush(*await _take(records, "logs" if "logs" in topic else "traces", accept))
                    await consumer.commit({tp: own[-1].offset + 1 for tp, own in fetched.items() if own})


async def _take(records: Sequence[ConsumerRecord], signal: Signal, accept: Accept) -> list[OutgoingRecord]:
    """As one request, since the exporter spreads a trace over partitions. A reject may hold prompts, so has no copy."""
    merged, rejects = Batch(), []
    try:
        for record in records:
            body = record.value or b""
            batch = decode(body, signal, "json" if body.startswith(b"{") else "protobuf")
            merged.spans += batch.spans
            merged.logs += batch.logs
            rejects += [set_aside(record, Malformed(batch.complaint), copy=False)] if batch.complaint else []
        while True:
            with suppress(Unavailable):
                await accept(merged)
                return rejects
            await asyncio.sleep(0.5)
    except Exception as error:
        if len(records) == 1:
            return [set_aside(records[0], error, copy=False)]
        return [reject for record in records for reject in await _take([record], signal, accept)]
