"""Reads a stretch of the history topic, for replay."""

import logging
import sqlite3

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.connect import connect
from tripcoil.streams.kafka.errors import KafkaSetupError, refusal
from tripcoil.streams.kafka.formats import check_format, place
from tripcoil.streams.kafka.materializer import decode_history
from tripcoil.streams.kafka.topic_reader import close, reader
from tripcoil.streams.kafka.topics import HISTORY
from tripcoil.streams.store.database import open_database
from tripcoil.streams.store.history_writer import HistoryWriter

log = logging.getLogger(__name__)


async def read_history(
    connection: KafkaConnection, since: float = 0.0, until: float | None = None
) -> sqlite3.Connection:
    """What was judged between two Unix times, in a temporary database that is laid out like a data folder's."""
    database, consumer = open_database(None), reader(connection)
    partition = TopicPartition(connection.topic(HISTORY), 0)
    try:
        await connect(connection, consumer.start, within=0)
        if partition.topic not in await consumer.topics():
            raise KafkaSetupError(f"topic {partition.topic} is missing, or hidden from this Kafka user")
        consumer.assign([partition])
        end = await _offset_at(consumer, partition, until)
        consumer.seek(partition, await _offset_at(consumer, partition, since))
        with database:
            await _copy(consumer, partition, end, HistoryWriter(database))
    except KafkaError as error:
        raise refusal(error) or KafkaSetupError(f"could not read {partition.topic}: {error}") from None
    finally:
        await close(consumer)
    return database


async def _offset_at(consumer: AIOKafkaConsumer, partition: TopicPartition, time: float | None) -> int:
    end = int((await consumer.end_offsets([partition]))[partition])
    if time is None:
        return end
    first = (await consumer.offsets_for_times({partition: max(int(time * 1000), 0)}))[partition]
    return int(first.offset) if first else end


async def _copy(consumer: AIOKafkaConsumer, partition: TopicPartition, end: int, history: HistoryWriter) -> None:
    while await consumer.position(partition) < end:
        if not (records := (await consumer.getmany(timeout_ms=30_000)).get(partition)):
            raise KafkaSetupError(f"Kafka stopped answering while {partition.topic} was being read")
        for record in records:
            if record.offset < end:
                check_format(record)
                try:
                    history.add(decode_history(record.value or b"").items)
                except ValueError as error:
                    log.warning("skipped the record at %s: %r", place(record), str(error))
