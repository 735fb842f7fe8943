"""What happens to an export request, whichever transport brought it: token, limits, decoding, hand-over."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from enum import Enum
from typing import Any, Generic, Literal, TypeVar

from google.rpc import code_pb2 as codes
from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tripcoil.collector import errors
from tripcoil.collector.admission import RequestQueues
from tripcoil.collector.errors import Overloaded, Unavailable
from tripcoil.collector.otlp.body import Body, InFlight, Limits
from tripcoil.collector.otlp.decode import Encoding, Signal, decode
from tripcoil.collector.records import Batch
from tripcoil.collector.time_slices import KeyedLock, run_in_slices
from tripcoil.collector.translate import translate, translating
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Step

# The Python exporters give up if waiting would take them past their 10 s timeout.
RETRY_AFTER_SECONDS = 1
# Past these, decoding a request or relating its spans would hold the event loop too long, so a thread does it.
LARGE_BYTES = 8 << 20
LARGE_RECORDS = 2048

log = logging.getLogger(__name__)

Grant = TypeVar("Grant")
AnySignal = Signal | Literal["metrics"]


class Refusal(Enum):
    """A reason to refuse a request, with its HTTP status and its gRPC code."""

    MALFORMED = 400, codes.INVALID_ARGUMENT
    UNAUTHORIZED = 401, codes.UNAUTHENTICATED
    BROWSER = 403, codes.PERMISSION_DENIED
    WRONG_PATH = 404, codes.NOT_FOUND
    WRONG_METHOD = 405, codes.UNIMPLEMENTED
    TOO_SLOW = 408, codes.DEADLINE_EXCEEDED
    TOO_LARGE = 413, codes.RESOURCE_EXHAUSTED  # which, without RetryInfo, is not retried
    WRONG_TYPE = 415, codes.INVALID_ARGUMENT
    OVERLOADED = 503, codes.UNAVAILABLE  # on a 429, Python's HTTP exporter 1.38 drops its spans
    INTERNAL = 500, codes.INTERNAL
    UNAVAILABLE = 503, codes.UNAVAILABLE  # noqa: PIE796

    def __new__(cls, *_: int) -> "Refusal":
        member = object.__new__(cls)
        member._value_ = len(cls.__members__)  # so that two reasons with the same codes stay two
        return member

    def __init__(self, http_status: int, grpc_code: int) -> None:
        self.http_status, self.grpc_code = http_status, grpc_code
        self.worth_retrying = grpc_code == codes.UNAVAILABLE


FOR_ERROR = {  # subclasses first
    errors.TooLarge: Refusal.TOO_LARGE,
    errors.Malformed: Refusal.MALFORMED,
    errors.TooSlow: Refusal.TOO_SLOW,
    errors.Unauthorized: Refusal.UNAUTHORIZED,
    errors.Overloaded: Refusal.OVERLOADED,
    errors.Unavailable: Refusal.UNAVAILABLE,
}


class Refused(Struct):
    reason: Refusal
    message: str


class Export(Struct):
    """A request whose body may still be on its way."""

    transport: Literal["http", "grpc"]
    signal: AnySignal
    encoding: Encoding
    authorization: str | None  # the header
    body: bytes | AsyncGenerator[bytes]  # all of it, or its pieces as they come


class ReceiverCounts(Struct):
    """Totals since the start."""

    requests: Counter[tuple[str, str]]  # by transport and signal; those that were accepted
    refusals: Counter[tuple[str, str]]  # by transport and reason
    records: Counter[str]  # spans and log records handed over, by signal
    rejected: Counter[str]  # those named in a partial success, by signal
    bytes: int = 0  # of accepted requests, decompressed


class Receiver(Generic[Grant]):
    """The sender hears success only once `accept` has returned, and `accept` is not cancelled if the sender leaves."""

    def __init__(
        self,
        accept: Callable[[Batch, Grant], Awaitable[None]],
        authorize: Callable[[str | None], Grant],
        limits: Limits | None = None,
    ) -> None:
        self.limits = limits or Limits()
        self.counts = ReceiverCounts(Counter(), Counter(), Counter(), Counter())
        self.in_flight = InFlight()
        self._accept, self._authorize = accept, authorize
        self._queues = RequestQueues(self.limits.queue_seconds, self.limits.large_at_once)
        self._large = asyncio.Lock()
        self._drained: asyncio.Event | None = None

    async def take(self, export: Export) -> Any:
        """The protobuf message that answers the request, or a Refused."""
        try:
            grant = self._authorize(_bearer_token(export.authorization))
            self._check_room()
            return await self._process(export, grant)
        except tuple(FOR_ERROR) as error:
            reason = next(reason for kind, reason in FOR_ERROR.items() if isinstance(error, kind))
            return self.refuse(export.transport, reason, str(error) or reason.name.lower())
        except Exception:
            log.exception("failed on an export of %s", export.signal)
            return self.refuse(export.transport, Refusal.INTERNAL, "internal error; the server's log has the cause")

    def refuse(self, transport: str, reason: Refusal, message: str) -> Refused:
        key = transport, reason.name.lower()
        # A broken exporter repeats itself, so only the first of each kind is logged.
        if not self.counts.refusals[key]:
            log.warning("refused an OTLP request over %s: %r; more like it are only counted", transport, message)
        self.counts.refusals[key] += 1
        return Refused(reason, message)

    async def drain(self) -> None:
        """Turn new requests away, and wait for those under way."""
        self._drained = asyncio.Event()
        if self.in_flight.requests:
            try:
                await asyncio.wait_for(self._drained.wait(), self.limits.drain_seconds)
            except TimeoutError:
                log.warning("%d unfinished export(s) are left to their senders to retry", self.in_flight.requests)

    def _check_room(self) -> None:
        if self._drained:
            raise Unavailable("the server is shutting down")
        if self.in_flight.requests >= self.limits.requests_in_flight:
            raise Overloaded("too many requests are in flight")
        # Refusing early costs no reading, and leaves room for the requests that are still arriving.
        if self.in_flight.bytes > self.limits.bytes_in_flight * 3 // 4:
            raise Overloaded("too many bytes are in flight")

    async def _process(self, export: Export, grant: Grant) -> Any:
        body = Body(self.limits, self.in_flight)
        self.in_flight.requests += 1
        try:
            await body.read(export.body)
            if export.signal == "metrics":
                batch = Batch()
            else:
                async with self._queues.turn(export.authorization, body.size):
                    batch = await self._hand_over(body, export.signal, export.encoding, grant)
                self.counts.records[export.signal] += batch.record_count
                self.counts.rejected[export.signal] += batch.rejected
        finally:
            body.close()
            self.in_flight.requests -= 1
            if self._drained and not self.in_flight.requests:
                self._drained.set()
        self.counts.requests[export.transport, export.signal] += 1
        self.counts.bytes += body.size
        return _response(export.signal, batch)

    async def _hand_over(self, body: Body, signal: Signal, encoding: Encoding, grant: Grant) -> Batch:
        if body.size > LARGE_BYTES:
            async with self._one_large_request():
                batch = await asyncio.to_thread(decode, body.release(), signal, encoding)
                await self._accept(batch, grant)
        elif records := (batch := decode(body.release(), signal, encoding)).record_count:
            async with self._one_large_request() if records > LARGE_RECORDS else nullcontext():
                await self._accept(batch, grant)
        return batch

    @asynccontextmanager
    async def _one_large_request(self) -> AsyncIterator[None]:
        """Whatever their queues, since each takes much memory once it is decoded."""
        try:
            async with asyncio.timeout(self.limits.queue_seconds):
                await self._large.acquire()
        except TimeoutError:
            raise Overloaded("another large request is under way") from None
        try:
            yield
        finally:
            self._large.release()


class Translator:
    """Translates on the event loop. Requests that share a trace come out in the order that they went in."""

    def __init__(self) -> None:
        self._order = KeyedLock()

    async def translate(self, batch: Batch, policy: Policy, received: float) -> list[Step]:
        async with self._order.holding({record.trace_id for record in batch.spans or batch.logs}):
            if (
                batch.record_count > LARGE_RECORDS
            ):  # relating so many spans to each other would take too long a time slice
                return await asyncio.to_thread(translate, batch, policy, received)
            return await run_in_slices(translating(batch, policy, received))


def _bearer_token(header: str | None) -> str | None:
    # Some SDKs pass OTEL_EXPORTER_OTLP_HEADERS on without undoing its URL encoding.
    scheme, _, token = (header or "").replace("%20", " ", 1).strip().partition(" ")
    return (token.strip() or None) if scheme.lower() == "bearer" else None


def _response(signal: AnySignal, batch: Batch) -> Any:
    if not (batch.rejected or batch.complaint):
        return ExportTraceServiceResponse()  # empty, as full success is for every signal
    response: Any
    if signal == "logs":
        response = ExportLogsServiceResponse()
        response.partial_success.rejected_log_records = batch.rejected
    else:
        response = ExportTraceServiceResponse()
        response.partial_success.rejected_spans = batch.rejected
    response.partial_success.error_message = batch.complaint or "some records were rejected"
    return response
