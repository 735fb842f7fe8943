"""Follows all of a topic with no group, as every control process does."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tripcoil.collector.errors import Unavailable
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import consuming, retrying
from tripcoil.streams.kafka.errors import TopicLost

Take = Callable[[Sequence[ConsumerRecord]], Awaitable[None]]  # of one partition


class TopicReader:
    def __init__(self, connection: KafkaConnection, topic: str, offsets: list[int], take: Take) -> None:
        self.offsets = offsets  # of the next record in each partition
        self.caught_up = asyncio.Event()  # with what was there at the start, or when a fault ended
        self._connection, self._topic, self._take = connection, connection.topic(topic), take
        self._advanced = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._advanced.wait()

    async def run(self) -> None:
        try:
            await retrying(f"take in {self._topic}", self._follow)
        except Unavailable:  # the view is damaged, and has said so
            await asyncio.Event().wait()

    async def _follow(self) -> None:
        self.caught_up.clear()
        async with consuming(self._connection) as consumer:
            consumer.assign(partitions := [TopicPartition(self._topic, n) for n in range(len(self.offsets))])
            ends = await consumer.end_offsets(partitions)
            for tp in partitions:
                consumer.seek(tp, self.offsets[tp.partition])
            # When partitions are added, keys move only to higher ones, so this catches up in each key's order.
            for tp in partitions:
                consumer.pause(*partitions[tp.partition + 1 :])
                consumer.resume(tp)
                while self.offsets[tp.partition] < ends[tp]:
                    await self._poll(consumer, timeout_ms=50)
            self.caught_up.set()
            while True:
                await self._poll(consumer, timeout_ms=500)

    async def _poll(self, consumer: AIOKafkaConsumer, timeout_ms: int) -> None:
        for records in (await consumer.getmany(timeout_ms=timeout_ms)).values():
            if records[0].offset < self.offsets[records[0].partition]:
                raise TopicLost(self._topic)
            await self._take(records)
        for tp in consumer.assignment() - consumer.paused():
            self.offsets[tp.partition] = max(self.offsets[tp.partition], await consumer.position(tp))
        self._advanced.set()
        self._advanced = asyncio.Event()
