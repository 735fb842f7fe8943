"""First contact with a cluster: patient with a broker that is starting, and plain about why else it failed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import KafkaSetupError, refusal

Result = TypeVar("Result")
log = logging.getLogger(__name__)


async def connect(connection: KafkaConnection, attempt: Callable[[], Awaitable[Result]], within: float = 60) -> Result:
    servers, deadline, reported = ",".join(connection.servers), time.monotonic() + within, ""
    while True:
        try:
            return await asyncio.wait_for(attempt(), 30)
        except (KafkaError, OSError) as error:
            cause = await _connection_fault(connection) or error
        if lasting := refusal(cause):
            raise lasting
        why = str(cause) or type(cause).__name__
        if isinstance(cause, KafkaConnectionError | ConnectionResetError):
            why += "; if the broker is up, it may want other TRIPCOIL_KAFKA_* settings for TLS or SASL"
        if time.monotonic() >= deadline:
            raise KafkaSetupError(f"could not reach Kafka at {servers}: {why}")
        if not reported:
            log.warning("waiting up to %.0f s for Kafka at %s: %s", within, servers, reported := why)
        await asyncio.sleep(0.5)


async def _connection_fault(connection: KafkaConnection) -> Exception | None:
    """aiokafka's clients keep to themselves why they could not connect."""
    options = connection.client_options()
    fault: Exception | None = None
    for server in options.pop("bootstrap_servers"):
        host, _, port = server.rpartition(":")
        try:
            (await create_conn(host.strip("[]"), int(port), request_timeout_ms=5000, **options)).close()
        except (KafkaError, OSError) as error:
            fault = fault if fault and refusal(fault) else error
        else:
            return None
    return fault
