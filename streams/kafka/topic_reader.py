"""Reads a topic of one partition with no group, as every control process does."""

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Awaitable, Callable, Sequence

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from tripcoil.collector.errors import Unavailable
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import refusal

FETCH_BYTES = 256 << 10
log = logging.getLogger(__name__)


def reader(connection: KafkaConnection, group: str | None = None) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        request_timeout_ms=15_000,
        session_timeout_ms=6_000,
        heartbeat_interval_ms=1_000,
        max_partition_fetch_bytes=FETCH_BYTES,
        **connection.client_options(),
    )


async def close(consumer: AIOKafkaConsumer) -> None:
    """Without waiting long for a broker that is away."""
    await asyncio.wait([asyncio.ensure_future(consumer.stop())], timeout=2)


class TopicReader:
    def __init__(
        self,
        connection: KafkaConnection,
        topic: str,
        offset: int,
        take: Callable[[Sequence[ConsumerRecord]], Awaitable[None]],
        rest: float = 0.0,
    ) -> None:
        """A `rest` after each fetch lets records gather, where nobody waits for them."""
        self.offset = offset  # of the next record
        self.caught_up = asyncio.Event()  # with what was there at the start, or when a fault ended
        self._connection = connection
        self._partition = TopicPartition(connection.topic(topic), 0)
        self._take = take
        self._rest = rest
        self._advanced = asyncio.Event()

    async def passed(self, offset: int) -> None:
        while self.offset <= offset:
            await self._advanced.wait()

    async def run(self) -> None:
        while True:
            consumer = reader(self._connection)
            try:
                await consumer.start()
                await self._follow(consumer)
            except (KafkaError, sqlite3.OperationalError) as error:
                if lasting := refusal(error):
                    raise lasting from None
                self.caught_up.clear()
                log.warning("could not take in %s, and will try again: %s", self._partition.topic, error)
            except Unavailable:  # the view is damaged, and has said so
                await asyncio.Event().wait()
            finally:
                await close(consumer)
            await asyncio.sleep(1)

    async def _follow(self, consumer: AIOKafkaConsumer) -> None:
        partition = self._partition
        consumer.assign([partition])
        end = (await consumer.end_offsets([partition]))[partition]
        consumer.seek(partition, self.offset)
        while True:
            if self.offset >= end:
                self.caught_up.set()
            if records := (await consumer.getmany(timeout_ms=500)).get(partition, []):
                await self._take(records)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    self.offset = await consumer.position(partition)
            self._advanced.set()
            self._advanced = asyncio.Event()
            small = sum(record.serialized_value_size for record in records) < FETCH_BYTES // 8
            await asyncio.sleep(self._rest if small else 0)
