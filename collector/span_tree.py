"""Reads a call's agent and session from its ancestors in the request, and merges two reports of one call."""

from collections.abc import Iterator

from tripcoil.collector.dialects.base import END, MODEL, TICK, TOOL, WORK, WRAPPER, SpanCall, Spans
from tripcoil.collector.dialects.values import first_name
from tripcoil.collector.records import Span
from tripcoil.detectors.deduplication import is_same_tool
from tripcoil.detectors.step import LinkFlags

_MAX_DEPTH = 32  # also ends a cycle of parent ids


class SpanTree:
    def __init__(self, calls: list[SpanCall], spans: Spans, own_session_keys: list[str]) -> None:
        self._calls = calls
        self._spans = spans
        self._own_session_keys = own_session_keys
        self._call_of = {id(call.span): call for call in reversed(calls)}
        # Model and tool calls, by each ancestor up to their agent's span.
        self._work_under: dict[int, list[SpanCall]] = {}
        self._rounds: dict[int, bool] = {}

    def resolve(self) -> list[SpanCall]:
        """The calls without duplicates, each with its agent and session."""
        for call in self._calls:
            if call.kind in WORK and not call.stands_for and self._spans.parent(call.span):
                self._register(call)
        duplicates = self._merge_duplicates()
        calls = [call for call in self._calls if id(call) not in duplicates]
        for call in calls:
            if call.agent is None:
                self._find_agent(call)
            else:
                call.link_flags &= ~LinkFlags.IN_WRAPPER
            call.session = call.session or self._inherited_session(call)
        return calls

    def is_a_call(self, span: Span) -> bool:
        return id(span) in self._call_of

    def is_one_round(self, span: Span) -> bool:
        """Whether an application's own span holds one round of a loop: a model call, the tools after it, or both."""
        if id(span) not in self._rounds:
            self._rounds[id(span)] = _is_one_round(self._work_under.get(id(span), []))
        return self._rounds[id(span)]

    def _ancestors(self, span: Span) -> Iterator[Span]:
        """Those that are in the request, nearest first."""
        for _ in range(_MAX_DEPTH):
            if (parent := self._spans.parent(span)) is None:
                return
            yield (span := parent)

    def _register(self, call: SpanCall) -> None:
        for ancestor in self._ancestors(call.span):
            self._work_under.setdefault(id(ancestor), []).append(call)
            if owner := self._call_of.get(id(ancestor)):
                if owner.kind not in WORK:
                    owner.end = max(owner.end, call.end + TICK)  # JavaScript's clock can end a parent before its child
                if owner.kind is not WRAPPER:
                    return

    def _merge_duplicates(self) -> set[int]:
        """Returns the `id()` of each call that was merged into another."""
        outer = [call for call in self._calls if id(call.span) in self._work_under and call.kind in WORK]
        outer = [call for call in outer if not call.stands_for]
        outer.sort(key=lambda call: call.span.end - call.span.start)  # the innermost first
        duplicates = [duplicate for call in outer if (duplicate := self._merge_with_child(call))]
        return set(map(id, [*duplicates, *self._merge_across_traces()]))

    def _merge_with_child(self, outer: SpanCall) -> SpanCall | None:
        """Where two instrumentations nest their reports of one call, the one to drop."""
        work = self._work_under[id(outer.span)]
        work = [call for call in work if call.embedding == outer.embedding]
        if not work:
            return None
        if outer.kind is TOOL:
            is_same = len(work) == 1 and work[0].kind is TOOL and is_same_tool(work[0].name, outer.name)
            return _merge_tool_into(outer, work[0]) if is_same else None
        models = [call for call in work if call.kind is MODEL]
        if not models:  # it lasted as long as the tools that it asked for, and belongs before them
            outer.end = max(min(call.span.start for call in work), outer.span.start)
            return None
        if len(models) > 1:  # each attempt was a call
            for attempt in models:
                attempt.dialect, attempt.agent, attempt.agent_name = outer.dialect, outer.agent, outer.agent_name
            return outer
        return _merge_into(outer, models[0])

    def _merge_across_traces(self) -> Iterator[SpanCall]:
        """Merges a model client's span into the framework's span for the same response, in another trace."""
        by_response = {call.call_id: call for call in self._calls if call.dialect.detached and call.kind is MODEL}
        for call in self._calls if by_response else ():
            if call.kind is MODEL and call.call_id and not call.dialect.detached and call.call_id in by_response:
                yield _merge_into(by_response[call.call_id], call)

    def _find_agent(self, call: SpanCall) -> None:
        """The nearest ancestor that covers more than one round. A parent id gives it before its span arrives."""
        span = call.span
        if call.kind is END:
            call.agent, call.link_flags = span.span_id, call.link_flags & ~LinkFlags.IN_WRAPPER
            return
        call.agent = span.parent_id
        certain = call.kind is WRAPPER or not span.parent_id
        for ancestor in self._ancestors(span) if self._spans.parent(span) else ():
            owner = self._call_of.get(id(ancestor))
            certain = certain or owner is not None
            if not (owner.kind in (WRAPPER, MODEL) if owner else self.is_one_round(ancestor)):
                break
            call.agent = ancestor.parent_id
        if certain:
            call.link_flags &= ~LinkFlags.IN_WRAPPER

    def _inherited_session(self, call: SpanCall) -> str:
        for ancestor in self._ancestors(call.span):
            if owner := self._call_of.get(id(ancestor)):
                session = owner.session
            else:
                get = ancestor.attributes.get
                session = first_name(get, self._own_session_keys) or first_name(get, call.dialect.session)
            if session:
                return session
        return ""


def _is_one_round(work: list[SpanCall]) -> bool:
    work = [call for call in work if not call.embedding]
    models = [call for call in work if call.kind is MODEL]
    if models:
        return len(models) == 1 and all(call.end >= models[0].end for call in work)
    return bool(work) and max(call.span.start for call in work) <= min(call.end for call in work)


def _merge_tool_into(outer: SpanCall, inner: SpanCall) -> SpanCall:
    outer.call_id, outer.session = outer.call_id or inner.call_id, outer.session or inner.session
    outer.arguments = inner.arguments if outer.arguments is None else outer.arguments
    outer.result = inner.result if outer.result is None else outer.result
    if outer.error is None and inner.error is not None:  # a framework may take MCP's error for a result
        outer.error = inner.error if outer.result is None else ""
    return inner


def _merge_into(outer: SpanCall, inner: SpanCall) -> SpanCall:
    """Keeps the framework's call, which knows the agent, and fills its gaps from the client's. Returns the latter."""
    outer.end = inner.end
    outer.usage = outer.usage.fuller(inner.usage)
    outer.call_id, outer.name = outer.call_id or inner.call_id, outer.name or inner.name
    outer.provider = outer.provider or inner.provider
    outer.session, outer.agent_name = outer.session or inner.session, outer.agent_name or inner.agent_name
    outer.inputs, outer.output = outer.inputs or inner.inputs, outer.output or inner.output
    return inner
