"""Connects aiokafka's clients, and keeps them going while brokers come and go."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError, SaslAuthenticationFailed
from aiokafka.protocol.admin import SaslAuthenticateRequest

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import KafkaSetupError, raise_if_lasting

SESSION_TIMEOUT = 6.0  # the least that brokers allow by default, and most of the time that a failover takes
Result = TypeVar("Result")
log = logging.getLogger(__name__)


async def connect(connection: KafkaConnection, attempt: Callable[[], Awaitable[Result]], within: float = 60) -> Result:
    """For the first contact: patient with a broker that is starting, and plain about why else it failed."""
    servers, deadline = ",".join(connection.servers), time.monotonic() + within
    while True:
        try:
            return await asyncio.wait_for(attempt(), 30)
        except (KafkaError, OSError) as error:
            raise_if_lasting(error)
            why = await _connection_fault(connection) or repr(error)
        if time.monotonic() >= deadline:
            raise KafkaSetupError(f"could not reach Kafka at {servers}: {why}")
        log.warning("waiting up to %.0f s for Kafka at %s: %s", within, servers, why)
        await asyncio.sleep(0.5)


async def _connection_fault(connection: KafkaConnection) -> str:
    """aiokafka's clients do not raise the reason why they could not connect."""
    options = connection.client_options()
    for host, _, port in (server.rpartition(":") for server in options.pop("bootstrap_servers")):
        try:
            with closing(await create_conn(host.strip("[]"), int(port), request_timeout_ms=5000, **options)) as link:
                if connection.token_provider:  # a broker says that it refused a token only when asked, by RFC 7628
                    answer = await link.send(SaslAuthenticateRequest(b"\x01"))
                    if answer.error_code == SaslAuthenticationFailed.errno:
                        raise SaslAuthenticationFailed(answer.error_message)
            return ""
        except (KafkaError, OSError) as error:
            raise_if_lasting(error)
            fault = f"{error!r}; if the broker is up, it may want other TRIPCOIL_KAFKA_* settings for TLS or SASL"
    return fault


async def retrying(what: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
    while True:
        try:
            return await attempt()
        except (KafkaError, OSError, sqlite3.OperationalError) as error:
            raise_if_lasting(error)
            log.warning("could not %s, and will try again: %r", what, error)
        await asyncio.sleep(0.5)


@asynccontextmanager
async def consuming(connection: KafkaConnection, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    timeouts = {"request_timeout_ms": 15_000, "session_timeout_ms": int(SESSION_TIMEOUT * 1000)}
    sizes = {"max_partition_fetch_bytes": 256 << 10, "heartbeat_interval_ms": 1000}
    consumer = AIOKafkaConsumer(**connection.consumer_options() | timeouts | sizes | options)
    try:
        await consumer.start()
        yield consumer
    finally:
        await asyncio.wait([asyncio.ensure_future(consumer.stop())], timeout=2)  # the broker may be away


@asynccontextmanager
async def administering(connection: KafkaConnection) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(request_timeout_ms=10_000, **connection.client_options())
    try:
        await admin.start()
        yield admin
    finally:
        await admin.close()


async def read_to_end(
    connection: KafkaConnection, topic: str, number: int = 0, since: float = 0.0
) -> AsyncGenerator[ConsumerRecord]:
    """One partition's records, from a Unix time up to what is now its end."""
    async with consuming(connection) as consumer:
        consumer.assign([partition := TopicPartition(connection.topic(topic), number)])
        end = (await consumer.end_offsets([partition]))[partition]
        if since > 0:
            first = (await consumer.offsets_for_times({partition: int(since * 1000)}))[partition]
            consumer.seek(partition, first.offset if first else end)
        while await asyncio.wait_for(consumer.position(partition), 30) < end:
            if not (fetched := await consumer.getmany(timeout_ms=100)):
                await consumer.end_offsets([partition])  # raises if the broker has gone
            for record in fetched.get(partition, ()):
                yield record
