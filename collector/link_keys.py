"""Chooses each step's route: straight to its session, or through the linker under a link key.

A link key is the step's trace id or, where each model call is a trace of its own, its conversation's key.
A hint is a LINK step, which tells the linker a key's session or that two keys are one conversation.
"""

from itertools import islice

from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest

from tripcoil.collector.dialects.base import END, LINK, MODEL, SpanCall
from tripcoil.collector.dialects.messages import Message
from tripcoil.collector.unknown import is_hidden
from tripcoil.detectors.deduplication import MCP, is_unique
from tripcoil.detectors.step import LinkFlags, Step

_MAX_HEAD = 64  # messages in which to look for the first tool call


class ConversationKey(Struct, gc=False):
    """Identifies a conversation that has no id, by its first tool call."""

    key: str
    is_unique: bool = True  # if not, an earlier conversation may have had the same key
    is_first_call: bool = False  # of a conversation whose key is not unique


class LinkKeyChooser:
    """For one trace's calls in one request."""

    def __init__(self, calls: list[SpanCall]) -> None:
        self._needs_linker = any(call.dialect.link_flags or not call.session for call in calls)
        self._hinted_client_key = False
        self._hinted: set[tuple[str, str]] = set()  # link key and session

    def steps_for(self, call: SpanCall, step: Step, earlier: list[Step]) -> list[Step]:
        """All that is sent for one call: hints, the `earlier` steps that its messages showed, and its own."""
        trace, hints = step.trace_id, []
        if self._needs_linker:
            step.link = trace
        if not call.session and not call.dialect.traces_tools and (call.inputs or call.output):
            hints = self._link_by_messages(call, step)
        elif (
            call.kind is MODEL
            and not self._hinted_client_key
            and (call.dialect.detached or (step.prompt and step.asked))
        ):
            hints = self._hint_client_key(call, step)
        if not self._needs_linker and (call.span.parent_id or call.kind is END or step.source.startswith(MCP)):
            hints += self._hint_once(step, trace)  # other spans of this trace may come without the session id
        for each in earlier:
            each.link = step.link
        if call.kind is LINK:
            return [*hints, *earlier, *_wrapper_steps(call, step)]
        if (flags := step.link_flags) & LinkFlags.ENDS_WRAPPER:  # the call's span also wraps its round, and ends later
            step.link_flags &= ~LinkFlags.ENDS_WRAPPER
            return [*hints, *earlier, step, _hint(step, trace, link_flags=flags, agent=step.agent, end=call.span.end)]
        return [*hints, *earlier, step]

    def _link_by_messages(self, call: SpanCall, step: Step) -> list[Step]:
        """For a call with no session id. If it is alone in its trace, only its messages link it to other calls."""
        conversation = _conversation_key(call)
        key = conversation.key if conversation else f"response:{call.call_id}" if call.call_id else step.trace_id
        if step.agent:  # the application has a span around its loop, or around one turn of it
            is_safe = conversation.is_unique if conversation else call.dialect.detached and key != step.trace_id
            return self._hint_once(step, key, peer=step.trace_id) if is_safe else []
        if call.inputs or call.kind is MODEL:
            step.link = key
        peers = [_newest_key(call) if call.inputs else "", step.trace_id if conversation and call.kind is LINK else ""]
        hints = [_hint(step, key, name=peer) for peer in peers if peer and peer != key]
        if conversation and conversation.is_first_call:
            hints.insert(0, _hint(step, key, link_flags=LinkFlags.NEW_CONVERSATION))
        return hints

    def _hint_client_key(self, call: SpanCall, step: Step) -> list[Step]:
        """The model's client or a gateway may report this call again, in another trace, under this key."""
        if conversation := _conversation_key(call):
            self._hinted_client_key = True
            return self._hint_once(step, conversation.key) if conversation.is_unique else []
        return self._hint_once(step, f"response:{call.call_id}") if call.call_id and call.dialect.detached else []

    def _hint_once(self, step: Step, key: str, peer: str = "") -> list[Step]:
        if (key, step.session) in self._hinted:
            return []
        self._hinted.add((key, step.session))
        return [_hint(step, key, name=peer, agent=step.agent if key == step.trace_id else "")]


def _wrapper_steps(call: SpanCall, step: Step) -> list[Step]:
    """A wrapper span is sent only if it names a session or ends a round."""
    if call.dialect.link_flags and step.agent:
        step.link_flags |= LinkFlags.ENDS_WRAPPER
    step.link = step.trace_id
    return [step] if call.session or step.link_flags & LinkFlags.ENDS_WRAPPER else []


def _hint(step: Step, key: str, **fields: object) -> Step:
    """It sorts before the step, and has the same workflow and tenant so that a backlog queues the two together."""
    hint = Step(LINK, step.trace_id, step.span_id, step.start, step.start - 1e-3, step.received, step.session, key)
    return structs.replace(hint, workflow=step.workflow, tenant=step.tenant, **fields)


def _conversation_key(call: SpanCall) -> ConversationKey | None:
    first_prompt = ""
    for each in islice(call.inputs or (), _MAX_HEAD):
        if each.requests:
            return _key_of(each, first_prompt, is_first_call=False)
        if each.results and is_unique(each.results[0].id):  # some leave out the requests
            return ConversationKey(f"call:{each.results[0].id}")
        if each.role == "user" and not is_hidden(each.text):
            first_prompt = first_prompt or each.text
    if call.output and call.output.requests:
        return _key_of(call.output, first_prompt, is_first_call=True)
    return None


def _key_of(asking: Message, first_prompt: str, is_first_call: bool) -> ConversationKey | None:
    request = asking.requests[0]
    if is_unique(request.id):
        return ConversationKey(f"call:{request.id}")
    if not first_prompt:
        return None
    digest = xxh3_64_hexdigest(f"{request.name}|{first_prompt}".encode(errors="replace"))
    return ConversationKey(f"opening:{digest}", False, is_first_call)


def _newest_key(call: SpanCall) -> str:
    """The key that the conversation will have once a sliding window has dropped all before this call."""
    requests = call.output.requests if call.output else []
    return f"call:{requests[0].id}" if requests and is_unique(requests[0].id) else ""
