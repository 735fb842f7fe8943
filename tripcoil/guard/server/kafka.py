"""Follows the control topic itself, with no consumer group."""

import asyncio
import time

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tripcoil.guard.engine import Engine
from tripcoil.guard.server.subscriber import CommandSubscriber, read_commands
from tripcoil.kafka_connection import POLICY_KEY, KafkaConnection

_TIMEOUT = 5.0
_HEARTBEAT = 5.0  # a consumer hides a lost broker, so it is asked something this often
_LIVE = 2.0


class KafkaSubscriber(CommandSubscriber):
    start_within = 4.0

    def __init__(self, engine: Engine, url: str) -> None:
        super().__init__(engine)
        self._connection = KafkaConnection.from_url(url)
        self._partition = TopicPartition(self._connection.topic("control"), 0)

    def _follow(self) -> None:
        asyncio.run(self._connect())

    async def _connect(self) -> None:
        consumer = AIOKafkaConsumer(**self._connection.consumer_options())
        try:
            async with asyncio.timeout(_TIMEOUT):
                await consumer.start()
                # Asking for it by name could make the broker create it, with the wrong settings.
                if self._partition.topic not in await consumer.topics():
                    raise LookupError(f"there is no topic {self._partition.topic} yet")
            consumer.assign([self._partition])
            await self._read(consumer)
        except TimeoutError:
            self._on_disconnected("Kafka does not answer")
        finally:
            await asyncio.wait([asyncio.ensure_future(consumer.stop())], timeout=1)

    async def _read(self, consumer: AIOKafkaConsumer) -> None:
        """From the start each time: the topic holds only what is in force, and it may have been made anew."""
        end, backlog = await self._end(consumer), []
        while await asyncio.wait_for(consumer.position(self._partition), _TIMEOUT) < end:
            backlog += await self._poll(consumer)
            await self._end(consumer)
        self._apply(backlog, replace_all=True)
        self._on_connected()
        checked = time.monotonic()
        while not self._closed.is_set():
            asked = self._engine.now()
            if records := await self._poll(consumer):
                is_latest = consumer.highwater(self._partition) <= records[-1].offset + 2  # a commit's marker follows
                if is_latest and self._engine.now() - asked < _LIVE:
                    self._set_skew(records[-1].timestamp / 1000 - self._engine.now())
                self._apply(records)
            if time.monotonic() > checked + _HEARTBEAT:
                await self._end(consumer)
                checked = time.monotonic()

    async def _poll(self, consumer: AIOKafkaConsumer) -> list[ConsumerRecord]:
        return list((await consumer.getmany(timeout_ms=500)).get(self._partition, []))

    async def _end(self, consumer: AIOKafkaConsumer) -> int:
        return int((await asyncio.wait_for(consumer.end_offsets([self._partition]), _TIMEOUT))[self._partition])

    def _set_skew(self, seems: float) -> None:
        """A record that has just been written carries the server's clock, less its time on the way."""
        self._engine.skew = 0.0 if abs(seems) < _LIVE else seems

    def _apply(self, records: list[ConsumerRecord], replace_all: bool = False) -> None:
        latest = {record.key or record.offset: record.value for record in records}  # a tombstone leaves None
        if policy := latest.pop(POLICY_KEY, None):
            self._adopt(policy)
        self._engine.receive(read_commands([value for value in latest.values() if value]), replace_all)
