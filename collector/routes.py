"""Which way each step takes to its session: straight there, or by the linker under some key."""

from msgspec import structs

from tripcoil.collector import ties
from tripcoil.collector.dialects.base import LINK, MODEL, Call
from tripcoil.collector.transcripts import newest_key, thread_of
from tripcoil.detectors.step import Step


class Route:
    """Chooses the link keys for one trace's steps, and adds the hints that the linker needs."""

    def __init__(self, calls: list[Call]) -> None:
        self._by_linker = any(call.dialect.ties or not call.session for call in calls)
        self._twin_claimed = False
        self._hinted: set[tuple[str, str]] = set()  # link keys, each with the session that it was told of

    def send(self, call: Call, step: Step, earlier: list[Step]) -> list[Step]:
        """All that goes out for one call: hints, the `earlier` steps that its messages showed, and its own."""
        trace, hints = step.trace_id, []
        if self._by_linker:
            step.link = trace
        if not call.session and not call.dialect.traces_tools and (call.inputs or call.output):
            hints = self._join_conversation(call, step)
        elif call.kind is MODEL and call.dialect.detached and not self._twin_claimed:
            hints = self._claim_twin(call, step)
        if not self._by_linker and call.span.parent_id:
            hints += self._hint(step, trace)  # for spans of this trace that may come without the id
        for each in earlier:
            each.link = step.link
        if call.kind is LINK:
            return [*hints, *earlier, *_wrapper(call, step)]
        if step.ties & ties.CLOSES:  # the call's span is also the wrapper of its round, and ends later than the call
            step.ties &= ~ties.CLOSES
            closing = _bare(step, trace, ties=step.ties | ties.CLOSES, agent=step.agent, end=call.span.end)
            return [*hints, *earlier, step, closing]
        return [*hints, *earlier, step]

    def _join_conversation(self, call: Call, step: Step) -> list[Step]:
        """A call with no session id: its trace may be its own, and its transcript is then the only tie."""
        thread = thread_of(call)
        home = thread.key if thread else f"response:{call.call_id}" if call.call_id else step.trace_id
        if step.agent:  # the application has a span around its loop, or around one turn of it
            tied = thread.is_unique if thread else call.dialect.detached and home != step.trace_id
            return self._hint(step, home, peer=step.trace_id) if tied else []
        if call.inputs or call.kind is MODEL:
            step.link = home
        peers = [newest_key(call) if call.inputs else "", step.trace_id if thread and call.kind is LINK else ""]
        hints = [_bare(step, home, name=peer) for peer in peers if peer and peer != home]
        return [_bare(step, home, ties=ties.OPENS), *hints] if thread and thread.opens else hints

    def _claim_twin(self, call: Call, step: Step) -> list[Step]:
        """Tells the key under which a client's instrumentation would report this call again."""
        if thread := thread_of(call):
            self._twin_claimed = True
            return self._hint(step, thread.key) if thread.is_unique else []
        return self._hint(step, f"response:{call.call_id}") if call.call_id else []

    def _hint(self, step: Step, key: str, peer: str = "") -> list[Step]:
        """Tells a link key of the step's session, once in each request."""
        if (key, step.session) in self._hinted:
            return []
        self._hinted.add((key, step.session))
        return [_bare(step, key, name=peer, agent=step.agent if key == step.trace_id else "")]


def _wrapper(call: Call, step: Step) -> list[Step]:
    """A wrapper is sent only if it tells the linker something: a session, or the end of a round."""
    if call.dialect.ties and step.agent:
        step.ties |= ties.CLOSES
    step.link = step.trace_id
    return [step] if call.session or step.ties & ties.CLOSES else []


def _bare(step: Step, key: str, **fields: object) -> Step:
    """A hint about a step, which sorts before it. It names the same sender, to take the same turns in a backlog."""
    hint = Step(LINK, step.trace_id, step.span_id, step.start, step.start - 1e-3, step.received, step.session, key)
    return structs.replace(hint, workflow=step.workflow, tenant=step.tenant, **fields)
