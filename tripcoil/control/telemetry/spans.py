"""Exports the server's decisions and breaker transitions as spans in the trace of the agent that caused them."""

import time
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from tripcoil.control.telemetry.trip_log import own_commands
from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.decision_span import SCOPE, decision_span
from tripcoil.streams.history import Issued
from tripcoil.streams.stage import Outbox

MAX_WAITING = 8192
TIMEOUT = 5.0
_SCOPE = InstrumentationScope(SCOPE)


class DecisionSpans:
    def __init__(self, endpoint: str) -> None:
        url = endpoint if urlsplit(endpoint).path.strip("/") else f"{endpoint.rstrip('/')}/v1/traces"
        self._resource = Resource.create({"service.name": "tripcoil"})
        self._queue = BatchSpanProcessor(
            OTLPSpanExporter(url, timeout=TIMEOUT), max_queue_size=MAX_WAITING, schedule_delay_millis=500
        )

    def __call__(self, out: Outbox) -> None:
        decisions = list(own_commands(out))
        for issued in decisions:
            self._queue.on_end(self._span(issued, transition(issued, decisions)))

    def close(self) -> None:
        self._queue.shutdown()  # type: ignore[no-untyped-call]

    def _span(self, issued: Issued, transition: tuple[Phase, Phase] | None) -> ReadableSpan:
        command, step = issued.command, issued.step
        name, attributes = decision_span(command, step, issued.retries)
        if transition:
            attributes |= {"tripcoil.breaker.from": transition[0].value, "tripcoil.breaker.to": transition[1].value}
        origin = step if step and step.trace_id else command
        # Ids follow from the command, so work that is redone after a crash gives the same span.
        trace_id = _number(origin.trace_id, 32) or xxh3_128_intdigest((command.session or command.id).encode())
        parent_id = _number(origin.span_id, 16) if origin.trace_id else 0
        now = time.time_ns()
        return ReadableSpan(
            name,
            context=_context(trace_id, xxh3_64_intdigest(command.id.encode())),
            parent=_context(trace_id, parent_id) if parent_id else None,
            resource=self._resource,
            attributes=attributes,
            start_time=now,
            end_time=now,
            instrumentation_scope=_SCOPE,
        )


def transition(issued: Issued, decisions: list[Issued]) -> tuple[Phase, Phase] | None:
    """A failed probe issues two commands from one step: it lifts the old pause and starts a longer one."""
    command = issued.command
    if command.scope is not Scope.SERVICE:
        return None
    if issued.step is None:
        return (Phase.OPEN, Phase.CLOSED) if command.releases else None  # an operator's doing
    failed_probe = sum(each.step is issued.step and each.command.scope is Scope.SERVICE for each in decisions) > 1
    if command.action is Action.PAUSE:
        return Phase.HALF_OPEN if failed_probe else Phase.CLOSED, Phase.OPEN
    return (Phase.OPEN, Phase.HALF_OPEN) if failed_probe else (Phase.HALF_OPEN, Phase.CLOSED)


def _number(hex_id: str | None, digits: int) -> int:
    """0 where there is no id of that form, as in a step that was reported through the API."""
    try:
        return int.from_bytes(bytes.fromhex(hex_id)) if hex_id and len(hex_id) == digits else 0
    except ValueError:
        return 0


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))
