"""OTLP over gRPC."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from tripcoil.collector.errors import Malformed, Overloaded
from tripcoil.collector.otlp.body import inflated
from tripcoil.collector.otlp.receiver import RETRY_AFTER_SECONDS, AnySignal, Export, Receiver, Refused

_SERVICES: dict[AnySignal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_GZIP_OR_ZLIB = (b"\x1f\x8b", b"\x78")  # no export request starts like either

_MESSAGES_ARRIVING = 16
_SECONDS_TO_ARRIVE = 0.5  # while others wait for a slot
_SECONDS_FOR_A_SLOT = 1.5


@asynccontextmanager
async def serve(
    receiver: Receiver[Any], host: str, port: int, tls: grpc.ServerCredentials | None
) -> AsyncIterator[int]:
    """Gives the bound port."""
    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", 0),  # or a second server would silently get half of the spans
            ("grpc.max_receive_message_length", receiver.limits.request_bytes),
            ("grpc.per_message_decompression", 0),  # gRPC would inflate a bomb whole before measuring it
            ("grpc.http2.bdp_probe", 0),  # or the window grows until every waiting request is in memory
            ("grpc.http2.lookahead_bytes", 256 << 10),
        ]
    )
    handler = _ExportHandler(receiver)
    for signal, service in _SERVICES.items():
        # Declared as a stream, the same on the wire, so that we check token and room before the message is read.
        export: Any = grpc.stream_unary_rpc_method_handler(partial(handler.export, signal))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": export})])
    # gRPC does not say why it cannot bind, and a plain socket does.
    socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    bound = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    await server.start()
    try:
        yield bound
    finally:
        await server.stop(grace=1)


class _ExportHandler:
    def __init__(self, receiver: Receiver[Any]) -> None:
        self._receiver = receiver
        self._read_slots = _ReadSlots()

    async def export(self, signal: AnySignal, _: object, context: Any) -> bytes:
        authorization = dict(context.invocation_metadata()).get("authorization")
        export = Export("grpc", signal, "protobuf", authorization, self._body(context))
        answer = await asyncio.shield(self._receiver.take(export))
        if isinstance(answer, Refused):
            await context.abort(_CODES[answer.reason.grpc_code], answer.message, _retry_trailers(answer))
        return bytes(answer.SerializeToString())

    async def _body(self, context: Any) -> AsyncGenerator[bytes]:
        message = await self._read_slots.read(context)
        if not isinstance(message, bytes):
            limit = self._receiver.limits.request_bytes
            raise Malformed(f"no message arrived: it was cancelled, had over {limit:,} bytes, or was not gzip or plain")
        if not message.startswith(_GZIP_OR_ZLIB):
            yield message
            return
        async for piece in inflated(_once(message), self._receiver.limits):
            yield piece


class _ReadSlots:
    """Limits how many messages are read at once, since gRPC tells a message's size only when it is all in memory."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_MESSAGES_ARRIVING)
        self._waiting = 0
        self._timeouts: set[asyncio.Timeout] = set()  # of the messages that are arriving

    async def read(self, context: Any) -> object:
        """The call's message, or something that is not bytes if it has none."""
        await (self._wait_for_slot() if self._slots.locked() else self._slots.acquire())
        timeout = asyncio.timeout_at(self._deadline())
        try:
            async with timeout:
                self._timeouts.add(timeout)
                return await context.read()
        except TimeoutError:
            raise Overloaded("the request was slow to arrive, and others were waiting") from None
        except Exception:  # gRPC does not export the errors that a broken call raises
            return None
        finally:
            self._timeouts.discard(timeout)
            self._slots.release()

    async def _wait_for_slot(self) -> None:
        self._count_waiting(+1)
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_SLOT):
                await self._slots.acquire()
        except TimeoutError:
            raise Overloaded("too many requests are arriving at once") from None
        finally:
            self._count_waiting(-1)

    def _count_waiting(self, change: int) -> None:
        before, self._waiting = self._waiting, self._waiting + change
        if not (before and self._waiting):
            for timeout in self._timeouts:
                if not timeout.expired():
                    timeout.reschedule(self._deadline())

    def _deadline(self) -> float | None:
        return asyncio.get_running_loop().time() + _SECONDS_TO_ARRIVE if self._waiting else None


async def _once(message: bytes) -> AsyncGenerator[bytes]:
    yield message


def _retry_trailers(refused: Refused) -> tuple[tuple[str, bytes], ...]:
    if not refused.reason.worth_retrying:
        return ()
    retry = RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS})
    status = Status(code=refused.reason.grpc_code, message=refused.message)
    status.details.add().Pack(retry)
    # The first is the standard place. The Python exporter looks only in the second.
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
    )
