"""Turns one export request into Steps. It keeps no state, so any collector can take any request."""

from collections import defaultdict
from itertools import chain, filterfalse
from operator import attrgetter

from tripcoil.collector.dialects import CONVENTIONS, OWN_SCOPE, UNREADABLE, read_logs, read_spans
from tripcoil.collector.dialects.base import END, LINK, TOOL, SpanCall, Spans
from tripcoil.collector.dialects.values import first_name, name
from tripcoil.collector.link_keys import LinkKeyChooser
from tripcoil.collector.records import Batch, Span
from tripcoil.collector.span_tree import SpanTree
from tripcoil.collector.steps import StepMaker, has_whole_tool_spans
from tripcoil.collector.time_slices import Job, finish
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import LinkFlags, Step

GUARDS_SESSION = "tripcoil.session"  # outranks every other id, since the Guard sends its own steps under it
_END = attrgetter("end")


def translate(batch: Batch, policy: Policy, received: float | None) -> list[Step]:
    """The batch's steps, by end time. With no `received`, each was received when it ended."""
    return finish(translating(batch, policy, received))


def translating(batch: Batch, policy: Policy, received: float | None) -> Job[list[Step]]:
    """`translate` as a job that a server can run in time slices."""
    traces = yield from read_calls(batch, policy, received)
    made = yield from _make_steps(batch, traces, StepMaker(policy, received, batch.spans))
    steps: list[Step] = []
    for calls in traces.values():
        chooser, first = LinkKeyChooser(calls), len(steps)
        for call in calls:
            if its_steps := made.get(id(call)):
                steps += chooser.steps_for(call, its_steps[-1], its_steps[:-1])
        _share_user(steps[first:])
        yield
    steps.sort(key=_END)
    return steps


def _share_user(trace: list[Step]) -> None:
    """Often only the root span names the user. It ends last, too late to keep the others out of a shared session."""
    if len(users := {step.user for step in trace}) == 2 and "" in users:
        user = max(users)
        for step in trace:
            step.user = user


def _make_steps(batch: Batch, traces: dict[str, list[SpanCall]], maker: StepMaker) -> Job[dict[int, list[Step]]]:
    """By the id of their call. One kind at a time is quicker, since its code stays in the processor's caches."""
    calls = sorted(chain.from_iterable(traces.values()), key=lambda call: (call.kind is not TOOL, call.kind))
    made = {}
    whole: dict[str, bool] = {}  # by trace that has tool spans: whether none of them lacks content
    for call in calls:
        trace = call.span.trace_id
        try:
            made[id(call)] = steps = maker.steps(call, whole.get(trace) or has_whole_tool_spans(call))
            if call.kind is TOOL:
                whole[trace] = whole.get(trace, True) and not steps[-1].incomplete
        except UNREADABLE as error:
            batch.reject(f"the content of span {call.span.span_id} could not be read: {type(error).__name__}")
        yield
    return made


def read_calls(batch: Batch, policy: Policy, received: float | None) -> Job[dict[str, list[SpanCall]]]:
    """The calls in a request, by trace."""
    spans, own_keys = Spans(batch.spans), policy.attributes.session
    calls = (yield from read_spans(batch, spans)) + (yield from read_logs(batch, received))
    if own_keys:
        _prefer_own_sessions(calls, own_keys)
    for call in calls:
        if named := call.span.attributes.get(GUARDS_SESSION):
            call.session = name(named)
    tree = SpanTree(calls, spans, own_keys)
    traces: dict[str, list[SpanCall]] = defaultdict(list)
    for call in tree.resolve():
        traces[call.span.trace_id].append(call)
    yield
    latest = {trace: max(calls, key=_END) for trace, calls in traces.items()}
    for span in filterfalse(tree.is_a_call, batch.spans):
        if outer := _outer_span(span, latest.get(span.trace_id), tree, own_keys):
            traces[span.trace_id].append(outer)
    for calls in traces.values():
        _share_session(calls, own_keys)
    return traces


def _prefer_own_sessions(calls: list[SpanCall], own_keys: list[str]) -> None:
    """`own_keys` are the attributes that the policy names for sessions."""
    for call in calls:
        own = first_name(call.span.attributes.get, own_keys) or first_name(call.metadata, own_keys)
        call.session = own or call.session


def _outer_span(span: Span, latest: SpanCall | None, tree: SpanTree, own_keys: list[str]) -> SpanCall | None:
    """An application's own span can end a run, name its session or give its outcome. `latest` is of its trace."""
    has_outcome = "tripcoil.outcome" in span.attributes
    if (span.parent_id and not has_outcome) or span.scope == OWN_SCOPE:
        return None
    get = span.attributes.get
    session = first_name(get, (GUARDS_SESSION, *own_keys)) or first_name(get, CONVENTIONS.session)
    if not (latest or session or has_outcome):
        return None
    call = (latest.dialect if latest else CONVENTIONS).call(END, span, Spans())
    call.session = session or call.session
    call.agent = span.span_id if call.agent is None else call.agent
    call.link_flags &= ~LinkFlags.IN_WRAPPER
    call.end = max(call.end, latest.end) if latest else call.end
    # Some loops make a trace for each round, whose root does not end the run.
    if not has_outcome and (latest is None or (_goes_on(latest) and tree.is_one_round(span))):
        call.kind, call.agent = LINK, ""
    return call


def _goes_on(latest: SpanCall) -> bool:
    return latest.kind is TOOL or bool(latest.output and latest.output.requests)


def _share_session(calls: list[SpanCall], own_keys: list[str]) -> None:
    """If a trace's calls name one session, all of them get it, and skip the linker together."""
    if all(call.session for call in calls):
        return
    sessions = {call.session for call in calls} - {""}
    if not sessions:
        get = calls[0].span.resource.get
        sessions = {first_name(get, own_keys) or first_name(get, CONVENTIONS.session)}
    if len(sessions) == 1 and not any(call.dialect.link_flags and call.session for call in calls):
        (session,) = sessions
        for call in calls:
            call.session = session
