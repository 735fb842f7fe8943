"""Finds the conversation that a request continues, from what it repeats of an earlier request or answer.

A shared key or first prompt shows nothing, so a request that opens a conversation always has a new one. Where two
conversations fit and are not alike in every item, it has a new one too.
"""

import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, islice, takewhile
from weakref import WeakValueDictionary

from tripcoil.detectors.bounded import put
from tripcoil.detectors.deduplication import is_unique
from tripcoil.detectors.session_key import SessionKey, clean_name
from tripcoil.gateway.apis.base import Call, obj
from tripcoil.gateway.conversation import STARTS_AGENTS, Conversation, Run, reply_mark
from tripcoil.gateway.identity import Identity
from tripcoil.gateway.request import ModelRequest, Round
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.local_session import MAX_SESSIONS, Key, LocalSession

MAX_CONVERSATIONS = MAX_SESSIONS
_MAX_KEYS = 64  # of a conversation
_MAX_SUB_AGENTS = 512
_MAX_HEAD = 64  # items in which to look for the first tool call
_MAX_SUMMARIES = 64  # the latest, which are looked for in a new transcript
_SEARCHED = 32_000  # characters of a new transcript's prompt
_PIECE = 48  # characters of a summary
_SHORTEST_BRIEF, _SHORTEST_QUOTED, _LONGEST_BRIEF = 12, 24, 400  # characters; of a longer one, the end is kept
_BRIEFS, _SUMMARIES = b"briefs", b"summaries"  # keys that many conversations share


class Conversations:
    def __init__(self, guard: Guard, wait: float | None = None) -> None:
        self._engine, self._wait = guard._engine, wait
        self._recent: OrderedDict[Conversation, None] = OrderedDict()
        self._index: dict[object, dict[Conversation, None]] = {}
        self._runs: WeakValueDictionary[Key, Run] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._recent)

    async def read(self, request: ModelRequest, identity: Identity) -> Conversation:
        conversation, is_compacted = self.find(request, identity)
        await self.follow(conversation, request, identity, is_compacted)
        return conversation

    def find(self, request: ModelRequest, identity: Identity) -> tuple[Conversation, bool]:
        """With whether a summary has taken the place of its transcript."""
        caller = (identity.session, identity.sub_agent) if identity.session else (identity.key, request.user)
        scope = *caller, identity.workflow, identity.tenant, identity.user
        if conversation := self._continued(request, scope):
            return conversation, False
        if conversation := self._summarised(request, scope):
            return conversation, True
        return self._new(request, identity, scope), False

    async def follow(self, found: Conversation, request: ModelRequest, identity: Identity, is_compacted: bool) -> None:
        self._recent[found] = None
        self._recent.move_to_end(found)
        if len(self._recent) > MAX_CONVERSATIONS:
            self._forget(self._recent.popitem(last=False)[0])
        for key in found.position, found.reply, found.stem, _BRIEFS, _SUMMARIES:
            self._remove(found, key)
        found.position = request.mark(request.end - 1) if request.end else 0
        self._add(found, [*_ids(request.latest), request.conversation, found.position])
        await found.read(request, is_compacted)
        found.caller.note_trace(identity.trace)

    def answered(self, found: Conversation, request: ModelRequest, text: str, calls: list[Call], *ids: str) -> None:
        """Notes what the client was given, by which its next request is known. `ids` are the response's."""
        found.name("")
        self._remove(found, found.reply)
        call_ids = [call.id for call in calls if is_unique(call.id)]
        found.reply, found.has_ids, found.answered_at = reply_mark(text, calls), bool(call_ids), self._engine.now()
        found.briefs = {brief: call.name for call in calls for brief in _briefs(call) if brief not in found.prompt}
        found.summary = _piece_of(text, request) if not calls and found.requests > 1 else ""
        found.asked = calls
        keys: list[object] = [*call_ids, *(ids if request.is_stored else ()), *[found.stem] * bool(calls)]
        if calls and not call_ids and found.length > 1:  # compaction may keep nothing before it
            keys.append(found.reply)
        self._add(found, keys + [_BRIEFS] * bool(found.briefs) + [_SUMMARIES] * bool(found.summary))
        if found.caller.sub_agent and not calls:
            found.caller.end()

    def _continued(self, request: ModelRequest, scope: object) -> Conversation | None:
        if request.follows:
            return next(reversed(self._at(scope, request.follows)), None)
        if not request.end:
            return None
        grown = (each for each in self._at(scope, request.stem) if each.added_result(request) is not None)
        if found := self._by_ids(request.latest, scope) or next(grown, None):
            return found
        retried = self._retried(request, scope)
        if retried and retried.reply is None and not retried.in_flight:
            return retried
        earlier = (self._by_ids(round, scope) for round in islice(_rounds(request), 1, None))
        return self._by_position(request, scope) or retried or next(filter(None, earlier), None)

    def _by_ids(self, round: Round, scope: object) -> Conversation | None:
        """A cache may have given two conversations one reply."""
        for id in _ids(round):
            if found := self._at(scope, id):
                waiting = (each for each in found if any(call.call_id == id for call in each.pending))
                return next(waiting, None) or next(reversed(found))
        return None

    def _by_position(self, request: ModelRequest, scope: object) -> Conversation | None:
        """For an answer with no ids: the conversation whose last request ended just before it."""
        latest = request.latest
        if not latest.start:
            return None
        reply = reply_mark(latest.text, latest.calls)
        if not (waiting := self._at(scope, request.mark(latest.start - 1)) or self._at(scope, reply)):
            return None
        first, rest = request.history(latest.start)
        has_ids = any(_ids(latest))
        fits = {
            each: (each.reply == reply, each.history[1] == rest, each.history[0] == first)
            for each in waiting
            if not (has_ids and each.has_ids)
        }
        best = max(fits.values(), default=(False, False, False))
        tied = [each for each, fit in fits.items() if fit == best]
        return tied[0] if all(best[1:]) or (best[0] and len(tied) == 1) else None

    def _retried(self, request: ModelRequest, scope: object) -> Conversation | None:
        """Two callers may open with the same request, examples and all, so only a header shows that one is a retry."""
        if not (same := self._at(scope, request.mark(request.end - 1))):
            return None
        history = request.history(request.end)
        for each in reversed(same):
            is_under_way = not request.is_opening and (each.requests > 1 or request.latest.results)
            is_unanswered = not each.in_flight and (each.reply is None or each.stops_told)
            if each.history == history and (is_under_way or (each.identity.session and is_unanswered)):
                return each
        return None

    def _summarised(self, request: ModelRequest, scope: object) -> Conversation | None:
        if not (candidates := self._at(scope, _SUMMARIES)):
            return None
        said = "\n".join(each.said[-_SEARCHED:] for each in islice(_rounds(request), 3))
        found = [each for each in islice(reversed(candidates), _MAX_SUMMARIES) if each.summary in said]
        return found[0] if len(found) == 1 else None

    def _parent(self, request: ModelRequest, scope: object) -> tuple[Conversation, str] | None:
        """The conversation that has just passed this prompt to a tool, and that tool's name.

        A search may hold the very words of a stranger's prompt. So the tool must be named for agents, or else the
        newcomer must have other tools.
        """
        said = request.latest.said[-_SEARCHED:]
        found = [
            (each, brief)
            for each in self._at(scope, _BRIEFS)
            for brief, tool in each.briefs.items()
            if (brief == said or (len(brief) >= _SHORTEST_QUOTED and brief in said))
            and (request.tools != each.tools or STARTS_AGENTS.search(tool))
        ]
        if len({each.run for each, _ in found}) != 1:
            return None
        parent, brief = found[0]
        return parent, parent.briefs[brief]

    def _new(self, request: ModelRequest, identity: Identity, scope: object) -> Conversation:
        if request.is_opening and (delegation := self._parent(request, scope)):
            parent, tool = delegation
            new = Conversation(parent.run, identity, scope)
            new.caller, new.is_sub_agent = (
                parent.caller.for_agent(identity.agent or tool, parent.caller.depth + 1),
                True,
            )
            return new
        if named := identity.session or clean_name(request.conversation) or identity.trace:
            new = Conversation(run := self._open(identity, named, is_linked=named == identity.trace), identity, scope)
            if id := identity.sub_agent:
                new.caller = run.sub_agents.get(id) or run.caller.for_agent(identity.agent or "agent")
                new.is_sub_agent = True
                put(run.sub_agents, id, new.caller, _MAX_SUB_AGENTS)
            return new
        if request.latest.results:  # a turn that began before this process did
            ids = (call.id for at in range(min(request.end, _MAX_HEAD)) for call in request.message(at).calls)
            return Conversation(self._named_after(identity, next(ids, "")), identity, scope)
        local = LocalSession((os.urandom(16).hex(),), self._engine.now())
        local.identify(SessionKey(local.core.id, identity.tenant, identity.user, identity.workflow))
        local.root.name = identity.agent
        new = Conversation(Run(AgentContext(self._engine, local, self._wait)), identity, scope)
        new.naming = partial(self._named_after, identity)
        return new

    def _named_after(self, identity: Identity, call_id: str) -> Run:
        """The server links traces by the same name, and a gateway that was restarted finds it in the transcript."""
        name = clean_name(f"call:{call_id}")
        if is_unique(call_id) and (name,) not in self._runs:
            return self._open(identity, name, is_linked=True)
        return self._open(identity, os.urandom(16).hex(), is_linked=False)

    def _open(self, identity: Identity, session: str, is_linked: bool) -> Run:
        caller = AgentContext.open(self._engine, session, identity.workflow, identity.tenant, identity.user, self._wait)
        caller.local.is_trace = is_linked
        return self._runs.setdefault(caller.local.key, Run(caller))

    def _at(self, scope: object, key: object) -> dict[Conversation, None]:
        return self._index.get((scope, key), {})

    def _add(self, conversation: Conversation, keys: Iterable[object]) -> None:
        for key in keys if conversation in self._recent else ():
            if key != "":
                self._index.setdefault((conversation.scope, key), {})[conversation] = conversation.keys[key] = None
        while len(conversation.keys) > _MAX_KEYS:
            self._remove(conversation, next(key for key in conversation.keys if isinstance(key, str)))

    def _remove(self, conversation: Conversation, key: object) -> None:
        if conversation.keys.pop(key, False) is None:
            del (sharing := self._index[conversation.scope, key])[conversation]
            if not sharing:
                del self._index[conversation.scope, key]

    def _forget(self, conversation: Conversation) -> None:
        for key in list(conversation.keys):
            self._remove(conversation, key)
        conversation.close()


def _rounds(request: ModelRequest) -> Iterator[Round]:
    return filter(None, takewhile(bool, map(request.round, count())))


def _ids(round: Round) -> Iterator[str]:
    ids = [call.id for call in round.calls] + [result.id for result in round.results]
    return filter(is_unique, dict.fromkeys(ids))


def _briefs(call: Call) -> Iterator[str]:
    texts = (value.strip() for value in obj(call.arguments).values() if type(value) is str)
    return (text[-_LONGEST_BRIEF:] for text in texts if len(text) >= _SHORTEST_BRIEF)


def _piece_of(text: str, request: ModelRequest) -> str:
    """From late in the text, since a model may think aloud first. A quotation from the request is no summary."""
    line = max(text[len(text) // 2 :].splitlines() if len(text) > 8 * _PIECE else text.splitlines() or [""], key=len)
    piece = line[(middle := max(len(line) - _PIECE, 0) // 2) : middle + _PIECE]
    return piece if len(piece) == _PIECE and request.latest.said and piece.encode() not in request.body else ""
