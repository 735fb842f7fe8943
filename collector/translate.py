"""Turns one export request into Steps, and says of each whether the linker must see it. It keeps no state."""

from operator import attrgetter

from msgspec import structs

from tripcoil.collector import ties
from tripcoil.collector.dialects import CONVENTIONS, OWN_SCOPE, UNREADABLE, read_logs, read_spans
from tripcoil.collector.dialects.base import Call, Spans
from tripcoil.collector.dialects.values import first, name
from tripcoil.collector.family import Family
from tripcoil.collector.records import Batch, Span
from tripcoil.collector.steps import StepMaker
from tripcoil.collector.transcripts import newest_key, thread_of
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Kind, Step

_END = attrgetter("end")


def translate(batch: Batch, policy: Policy, received: float | None) -> list[Step]:
    """The batch's steps, by end time. With no `received`, each was received when it ended."""
    maker = StepMaker(policy, received)
    steps: list[Step] = []
    for calls in read_traces(batch, policy, received).values():
        route = _Route(calls)
        for call in calls:
            try:
                *earlier, step = maker.steps(call)
                steps += route.send(call, step, earlier)
            except UNREADABLE as error:
                batch.reject(f"the content of span {call.span.span_id} could not be read: {type(error).__name__}")
    steps.sort(key=_END)
    return steps


def read_traces(batch: Batch, policy: Policy, received: float | None) -> dict[str, list[Call]]:
    """The calls in a request, by trace."""
    spans = Spans(batch.spans)
    calls = read_spans(batch, spans) + read_logs(batch, received)
    own_keys = policy.attributes.session
    for call in calls if own_keys else ():
        call.session = name(first(call.span.attributes.get, own_keys) or first(call.metadata, own_keys)) or call.session
    family = Family(calls, spans, own_keys)
    read = {id(call.span) for call in calls}
    traces: dict[str, list[Call]] = {}
    for call in family.settle():
        traces.setdefault(call.span.trace_id, []).append(call)
    for span in batch.spans:
        if id(span) not in read and (outer := _outer_span(span, traces.get(span.trace_id), family, own_keys)):
            traces.setdefault(span.trace_id, []).append(outer)
    for calls in traces.values():
        _share_session(calls, own_keys)
    return traces


def _outer_span(span: Span, work: list[Call] | None, family: Family, own_keys: list[str]) -> Call | None:
    """An application's own span can end a run, name its session or give its outcome."""
    has_outcome = "tripcoil.outcome" in span.attributes
    if (span.parent_id and not has_outcome) or span.scope == OWN_SCOPE:
        return None
    dialect = work[0].dialect if work else CONVENTIONS
    get = span.attributes.get
    session = name(first(get, own_keys) or first(get, CONVENTIONS.session))
    if not (work or session or has_outcome):
        return None
    call = dialect.call(Kind.END, span, Spans())
    call.session = session or call.session
    call.agent = span.span_id if call.agent is None else call.agent
    call.ties &= ~ties.WRAPPED
    if work:
        last = max(work, key=_END)
        call.end = max(call.end, last.end)
        goes_on = last.kind is Kind.TOOL or bool(last.output and last.output.requests)
    if not has_outcome and (not work or (goes_on and family.is_one_round(span))):
        call.kind, call.agent = Kind.LINK, ""
    return call


def _share_session(calls: list[Call], own_keys: list[str]) -> None:
    """Steps that took the linker's way would be overtaken by those of their trace that did not."""
    if all(call.session for call in calls):
        return
    sessions = {call.session for call in calls} - {""}
    if not sessions:
        get = calls[0].span.resource.get
        sessions = {name(first(get, own_keys) or first(get, CONVENTIONS.session))}
    if len(sessions) == 1 and not any(call.dialect.ties and call.session for call in calls):
        (session,) = sessions
        for call in calls:
            call.session = session


class _Route:
    """Chooses the link keys for one trace's steps, and adds the hints that the linker needs."""

    def __init__(self, calls: list[Call]) -> None:
        self._linked = any(call.dialect.ties or not call.session for call in calls)
        self._hinted: set[tuple[str, str]] = set()

    def send(self, call: Call, step: Step, earlier: list[Step]) -> list[Step]:
        trace, hints = step.trace_id, []
        if self._linked:
            step.link = trace
        if not call.session and not call.dialect.traces_tools and (call.inputs or call.output):
            hints = self._join_conversation(call, step)
        elif call.kind is Kind.MODEL and call.dialect.detached:
            hints = self._claim_twin(call, step)
        if not self._linked and call.span.parent_id:
            hints += self._hint(step, trace)  # for spans of this trace that may come without the id
        for each in earlier:
            each.link = step.link
        if call.kind is Kind.LINK:
            return [*hints, *earlier, *self._wrapper(call, step)]
        if step.ties & ties.CLOSES:
            step.ties &= ~ties.CLOSES
            closing = _bare(step, trace, ties=step.ties | ties.CLOSES, agent=step.agent, end=call.span.end)
            return [*hints, step, closing]
        return [*hints, *earlier, step]

    def _wrapper(self, call: Call, step: Step) -> list[Step]:
        if call.dialect.ties and step.agent:
            step.ties |= ties.CLOSES
        step.link = step.trace_id
        return [step] if call.session or step.ties & ties.CLOSES else []

    def _join_conversation(self, call: Call, step: Step) -> list[Step]:
        """A client's call with no session id: its trace may be its own, and its transcript is then the only tie."""
        thread, newest = thread_of(call), newest_key(call)
        home = thread.key if thread else f"response:{call.call_id}" if call.call_id else step.trace_id
        if not step.agent and (call.inputs or call.kind is Kind.MODEL):
            step.link = home
        peers = [newest] if call.inputs else []
        if thread and (step.agent or call.kind is Kind.LINK):
            peers.append(step.trace_id)
        hints = [_bare(step, home, name=peer) for peer in peers if peer and peer != home]
        if thread and thread.opens and call.inputs:
            hints.insert(0, _bare(step, home, ties=ties.OPENS))
        return hints

    def _claim_twin(self, call: Call, step: Step) -> list[Step]:
        """Tells the key under which a client's instrumentation would report this call again."""
        thread = thread_of(call)
        key = thread.key if thread else f"response:{call.call_id}" if call.call_id else ""
        if not key or (thread and not key.startswith("call:")):
            return []
        return self._hint(step, key) if call.session else self._hint(step, step.trace_id, key)

    def _hint(self, step: Step, key: str, peer: str = "") -> list[Step]:
        if (key + peer, step.session) in self._hinted:
            return []
        self._hinted.add((key + peer, step.session))
        return [_bare(step, key, name=peer, agent=step.agent if key == step.trace_id and not peer else "")]


def _bare(step: Step, key: str, **fields: object) -> Step:
    """A hint about a step, which sorts before it."""
    hint = Step(Kind.LINK, step.trace_id, step.span_id, step.start, step.start - 1e-3, step.received, step.session, key)
    return structs.replace(hint, **fields)
