"""Reads a stretch of the history topic, for replay."""

import logging
import math
import sqlite3
from contextlib import aclosing

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import connect, read_to_end
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.formats import check_format, decode_history, place
from tripcoil.streams.kafka.topics import HISTORY, partition_counts
from tripcoil.streams.store.database import open_database
from tripcoil.streams.store.history_writer import HistoryWriter

log = logging.getLogger(__name__)


async def read_history(connection: KafkaConnection, since: float = 0, until: float | None = None) -> sqlite3.Connection:
    """What was judged between two Unix times, in a temporary database that is laid out like a data folder's."""
    if not (partitions := (await connect(connection, lambda: partition_counts(connection), within=0)).get(HISTORY)):
        raise KafkaSetupError(f"topic {connection.topic(HISTORY)} is missing, or hidden from this Kafka user")
    history = HistoryWriter(database := open_database(None))
    for partition in range(partitions):
        async with aclosing(read_to_end(connection, HISTORY, partition, since)) as records:
            async for record in records:
                if record.timestamp / 1000 >= (math.inf if until is None else until):
                    break
                check_format(record)
                try:
                    history.add(decode_history(record.value or b"").items)
                except ValueError as error:
                    log.warning("skipped the record at %s: %r", place(record), str(error))
    database.commit()
    return database
