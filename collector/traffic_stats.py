"""Counts what each service exports, for `tripcoil doctor`. A server samples, so memory and CPU time are bounded."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from tripcoil.collector.dialects import OWN_SCOPE, UNREADABLE
from tripcoil.collector.dialects.base import TOOL, WORK, Dialect, SpanCall
from tripcoil.collector.dialects.frameworks import LiteLLM
from tripcoil.collector.dialects.values import name, text
from tripcoil.collector.records import Attributes, Batch, LogRecord, Span
from tripcoil.collector.repeated_calls import RepeatedCalls
from tripcoil.collector.steps import StepMaker, has_whole_tool_spans
from tripcoil.collector.time_slices import Job, finish
from tripcoil.collector.transcripts import tools_run
from tripcoil.collector.translate import GUARDS_SESSION, read_calls
from tripcoil.collector.unknown import is_hidden, is_no_name
from tripcoil.detectors.bounded import put
from tripcoil.detectors.deduplication import MCP, REBUILT, STANDBY, is_unique
from tripcoil.detectors.envelopes import unwrap
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.session import SessionState, reroute
from tripcoil.detectors.session.routing import Traces
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Step

T = TypeVar("T")

MAX_SERVICES = 200
MAX_NAMES = 200  # of tools, models or scopes in a service
MAX_SESSIONS = 1000  # whose owner is remembered
FRESH = 600.0  # seconds after which a server's counts start again, so that a fixed problem goes away
_THREADS = ("session_id", "thread_id", "conversation_id", "sessionId", "threadId")  # in an application's metadata
_MAX_SAMPLE = 2048  # records of one request that a server examines
_PAUSE_PER_RECORD = 0.04  # seconds without sampling, about two hundred times what the sample took


@dataclass
class ServiceStats:
    since: float = 0.0  # 0 for what was read from files
    records: int = 0
    scopes: Counter[str] = field(default_factory=Counter)
    dialects: Counter[Dialect] = field(default_factory=Counter)
    model_calls: int = 0
    tool_calls: int = 0
    embeddings: int = 0  # and other calls that only spend
    totals: int = 0  # spans with the usage of a whole run
    tools_traced: bool = False
    whole_tool_spans: bool = False  # the latest lacked nothing
    through_logfire: bool = False
    with_session: int = 0
    with_messages: int = 0
    with_arguments: int = 0
    with_result: int = 0
    hidden_calls: int = 0  # with a placeholder for some content, or with content cut off
    hidden_ids: Counter[str] = field(default_factory=Counter)  # by attribute
    repeats_equal: dict[str, bool] = field(default_factory=dict)  # by tool: whether equal calls give equal results
    without_tokens: int = 0
    asked_for_tools: int = 0
    overwritten_spans: int = 0
    cut_spans: int = 0
    sampled_spans: int = 0
    longest_wait: float = 0.0
    unpriced: Counter[str] = field(default_factory=Counter)
    without_risk: Counter[tuple[str, str]] = field(default_factory=Counter)  # workflow and tool
    set_apart: dict[str, SessionKey] = field(default_factory=dict)  # by name: sessions whose id another had first


class TrafficStats:
    def __init__(self, *, sample: bool = True) -> None:
        self.services: dict[str, ServiceStats] = {}
        self._sample = sample
        self._owners: dict[str, tuple[SessionState, Traces]] = {}
        self._repeats = RepeatedCalls()
        self._asked: dict[str, Step] = {}  # by call id: the first half of a tool call
        self._rebuilt: dict[str, None] = {}  # call ids, since a model call's messages may be in its span and its logs
        self._records = 0
        self._found_agent = False
        self._paused_until = 0.0

    def add(self, batch: Batch, policy: Policy, received: float | None) -> None:
        """`received` is None for a recorded request."""
        finish(self.adding(batch, policy, received))

    def adding(self, batch: Batch, policy: Policy, received: float | None) -> Job[None]:
        most = _MAX_SAMPLE if received else None
        batch = Batch(batch.spans[:most], batch.logs[:most])  # a copy, so that its rejections are not counted twice
        records: list[Span] | list[LogRecord] = batch.spans or batch.logs
        self._records += len(records)
        if not records or self._can_skip(records[0].resource, received):
            return
        self._paused_until = (received or 0.0) + len(records) * _PAUSE_PER_RECORD
        for record in records:
            if record.scope != OWN_SCOPE:
                stats = self._stats_of(record.resource, received)
                stats.records += 1
                _count(stats.scopes, name(record.scope))
        traces = yield from read_calls(batch, policy, received)
        calls = [call for trace in traces.values() for call in trace]
        arrived = received or max((call.span.end for call in calls), default=0.0)
        maker = StepMaker(policy, received, batch.spans)
        for call in sorted(calls, key=lambda call: call.end):
            stats = self._stats_of(call.span.resource, received)
            with suppress(*UNREADABLE):  # `translate` tells the sender
                steps = maker.steps(call, stats.whole_tool_spans or has_whole_tool_spans(call))
                self._add_call(stats, call, steps, arrived)
                _count_placeholders(stats, call, policy, maker)
            yield

    def set_apart(self) -> list[SessionKey]:
        return [key for stats in self.services.values() for key in stats.set_apart.values()]

    def forget(self, now: float) -> None:
        """Drops the services that have gone quiet, so that their findings end."""
        self.services = {name: each for name, each in self.services.items() if now < each.since + 2 * FRESH}

    def warning(self) -> str | None:
        """A warning if there was traffic, but no model or tool call in it."""
        if self._found_agent or not self._records:
            return None
        return (
            f"none of {self._records:,} spans and log records is a model or tool call that tripcoil knows;"
            " `tripcoil doctor` says more"
        )

    def _can_skip(self, resource: Attributes, received: float | None) -> bool:
        if not (self._sample and self._found_agent):
            return False
        known = _service(resource) in self.services or len(self.services) >= MAX_SERVICES
        return received is None or (known and received < self._paused_until)

    def _stats_of(self, resource: Attributes, received: float | None) -> ServiceStats:
        service = _service(resource)
        if service not in self.services and len(self.services) >= MAX_SERVICES:
            service = "(other services)"
        stats = self.services.get(service)
        if stats is None or (received or 0.0) > stats.since + FRESH:
            stats = self.services[service] = ServiceStats(received or 0.0)
        return stats

    def _note_owner(self, stats: ServiceStats, step: Step) -> None:
        owner = self._owners.get(step.session) or (SessionState(step.session, 0.0), Traces())
        put(self._owners, step.session, owner, MAX_SESSIONS)
        if (elsewhere := reroute(*owner, step)) is None:
            owner[0].identify(step)
        elif len(stats.set_apart) < MAX_NAMES:
            stats.set_apart[elsewhere.session] = SessionKey.of(elsewhere.session, step)

    def _add_call(self, stats: ServiceStats, call: SpanCall, steps: list[Step], arrived: float) -> None:
        span, work = call.span, [step for step in steps if step.kind in WORK and not step.usage_only]
        stats.with_session += bool(call.session)
        stats.with_messages += bool(call.inputs or (call.output and (call.output.text or call.output.requests)))
        self._found_agent = self._found_agent or bool(work) or call.embedding
        stats.embeddings += call.embedding
        stats.totals += bool(call.stands_for)
        stats.through_logfire = "logfire.version" in span.resource
        if call.stands_for:
            stats.dialects[call.dialect] += 1
        if not work:
            return
        if call.session:
            self._note_owner(stats, work[-1])
        stats.dialects[call.dialect] += len(work)
        stats.cut_spans += span.dropped_attributes > 0
        stats.sampled_spans += _is_sampled(span)
        stats.longest_wait = max(stats.longest_wait, arrived - span.end)
        stats.overwritten_spans += isinstance(call.dialect, LiteLLM) and span.scope not in LiteLLM.scopes
        stats.asked_for_tools += _hides_tool_calls(call)
        for step in work:
            if step.kind is TOOL:
                self._add_tool(stats, call, step)
                continue
            if call.source.startswith(STANDBY) and not call.usage:
                continue
            stats.model_calls += 1
            if not (call.usage or step.failed or step.refused):
                stats.without_tokens += 1
            elif call.usage and step.estimated_calls:
                _count(stats.unpriced, step.name)

    def _add_tool(self, stats: ServiceStats, call: SpanCall, step: Step) -> None:
        """A call may come as a span with no content, and then from messages, whole or in two halves."""
        assert step.tool
        result = call.result
        if step.source == REBUILT:
            if step.incomplete and step.name:
                return put(self._asked, step.call_id, step, MAX_SESSIONS)
            if step.call_id in self._rebuilt and is_unique(step.call_id):
                return None
            put(self._rebuilt, step.call_id, None, MAX_SESSIONS)
            ran = tools_run(call.inputs) if call.inputs else []
            result = next((each.value for request, each in ran if request.id == step.call_id), None)
        elif not step.source.startswith(MCP):
            stats.tools_traced, stats.whole_tool_spans = True, not step.incomplete
        elif len(stats.dialects) > 1:  # the agent's own report of it counts
            return None
        if (asked := step if step.name or step.source != REBUILT else self._asked.pop(step.call_id, None)) is None:
            return None
        signature = asked.tool.call if asked.tool else ""
        stats.tool_calls += not (step.source == REBUILT and stats.tools_traced)
        stats.with_arguments += bool(signature)
        stats.with_result += step.failed or result is not None
        if step.risk is None:
            _count(stats.without_risk, (step.workflow, asked.name))
        if signature and step.tool.outcome and not step.refused and not is_hidden(result := unwrap(result).value):
            session = step.session if call.session or call.span.parent_id else ""
            equal = self._repeats.add(session, signature, step.call_id, step.tool.outcome, text(result))
            if equal is not None and (asked.name in stats.repeats_equal or len(stats.repeats_equal) < MAX_NAMES):
                stats.repeats_equal[asked.name] = equal or stats.repeats_equal.get(asked.name, False)
        return None


def _hides_tool_calls(call: SpanCall) -> bool:
    """Whether tools are in use, should none be counted. A request alone may be for structured output."""
    if call.inputs is not None:
        return call.inputs.last.role == "tool" or bool(call.inputs.last.results)
    reasons = text(call.span.attributes.get("gen_ai.response.finish_reasons"))
    return bool(call.output and call.output.requests) or "tool" in reasons


def _count_placeholders(stats: ServiceStats, call: SpanCall, policy: Policy, maker: StepMaker) -> None:
    if call.kind not in WORK:
        return
    content = [call.arguments, unwrap(call.result).value]
    if call.output:
        content += [call.output.text, *(request.arguments for request in call.output.requests)]
    if call.inputs:
        content += [call.inputs.last.text, *(each.value for each in call.inputs.last.results)]
    stats.hidden_calls += any(map(maker.is_hidden, content))
    _, tenant, user = policy.attributes.label_keys()
    sessions = () if call.session else (GUARDS_SESSION, *policy.attributes.session, *call.dialect.session, *_THREADS)
    for key in (*sessions, *tenant, *user):
        if type(value := call.span.attributes.get(key) or call.metadata(key)) is str and is_no_name(value.strip('"')):
            stats.hidden_ids[key] += 1


def _service(resource: Attributes) -> str:
    return name(resource.get("service.name")) or "unknown_service"


def _count(counter: Counter[T], key: T) -> None:
    if key in counter or len(counter) < MAX_NAMES:
        counter[key] += 1


def _is_sampled(span: Span) -> bool:
    """A consistent sampler writes its threshold into the trace state, where 0 keeps everything."""
    fields = (each for entry in span.trace_state.split(",") if entry.startswith("ot=") for each in entry[3:].split(";"))
    return any(each.startswith("th:") and each[3:].strip("0") for each in fields)
