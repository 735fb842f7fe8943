"""One agent's transcript, followed from request to request. What is new in it becomes the Guard's steps."""

import re
from collections.abc import Callable

import msgspec
from xxhash import xxh3_64_intdigest

from tripcoil.detectors.bounded import put
from tripcoil.detectors.content import text_content
from tripcoil.detectors.deduplication import is_unique
from tripcoil.detectors.envelopes import begins_like_a_failure, is_from_a_person
from tripcoil.detectors.session import judge
from tripcoil.detectors.step import Kind
from tripcoil.gateway.apis.base import Api, Call, Result
from tripcoil.gateway.calls import Bill, ProxiedModelCall, ProxiedToolCall
from tripcoil.gateway.edits import Edits
from tripcoil.gateway.identity import Identity
from tripcoil.gateway.request import ModelRequest, Round
from tripcoil.gateway.text_protocols import call_in, result_in
from tripcoil.guard import sansio
from tripcoil.guard.agent_context import AgentContext

MAX_SEEN = 512  # ids of tool calls
STARTS_AGENTS = re.compile(r"agent|delegat|spawn|dispatch|subtask|^task$", re.IGNORECASE)
_MAX_PROMPT = 8000  # characters
_ABANDONED = 600.0  # seconds after which a conversation that has not answered its calls is taken to have ended
_LONG_AGO = 1.0  # when a turn began whose start was not seen


class Run:
    """A session's conversations. The `lead` is the one that the person talks to."""

    def __init__(self, caller: AgentContext) -> None:
        self.caller = caller
        self.lead: Conversation | None = None
        self.sub_agents: dict[str, AgentContext] = {}


class Conversation:
    def __init__(self, run: Run, identity: Identity, scope: object) -> None:
        self.run, self.identity, self.scope = run, identity, scope
        self.caller = run.caller
        self.is_sub_agent = False
        self.naming: Callable[[str], Run] | None = None  # gives it a session, if it has only a temporary one
        self.edits = Edits(run.caller.engine)
        self.in_flight: list[ProxiedModelCall] = []
        self.pending: list[ProxiedToolCall] = []  # given to the agent, and not answered yet
        self.keys: dict[object, None] = {}  # by which it is found
        self.prompt = ""
        self.summary = ""  # a piece of its latest answer, which may be a summary that replaces the transcript
        self.briefs: dict[str, str] = {}  # texts that it has passed to the pending calls, with their tools' names

        # Its latest request, and the answer to that.
        self.requests = self.length = self.tools = self.position = 0
        self.history = self.stem = self._ending = 0, 0
        self.asked: list[Call] = []  # the calls that the client was given
        self.forces_a_call = False
        self._adds_to_results = False  # the framework puts words of its own after each result, as DSPy does
        self.reply: int | None = None  # a `reply_mark`
        self.has_ids = False  # its answer's tool calls have unique ids
        self.answered_at = 0.0
        self.stops_told = 0
        self._bill = Bill()
        self._seen: dict[str, None] = {}

    async def read(self, request: ModelRequest, is_compacted: bool = False) -> None:
        """Records the tool calls that the request is the first to answer, and begins a turn if a person spoke."""
        if not request.end:  # no transcript was found in it, so it is only checked
            self.requests += 1
            if not (self.naming or self.caller.local.began):
                _join_turn(self.caller, self.identity.agent, "")
            return
        history, latest = request.history(request.end), request.latest
        is_retry = history == self.history
        is_new, self.history, self.reply, self.has_ids = not self.requests, history, None, False
        self.requests += 1
        if is_retry:
            self._drop_pending()
            return
        if self.requests > 1:
            self.name("")
            self.edits.follow(request, latest.start - self.length)
        unread, prompt = self._unread(request, is_new)
        unread = unread or ([] if is_new or latest.results else self._in_text(request))
        self.stem, self._ending, self.asked = request.stem, _measured(request.last_text), []
        if not unread and self._is_a_prompt(latest):
            self._take_its_place(request, latest.said, is_new_turn=not is_compacted)
        elif is_new or not (self.is_sub_agent or self.run.lead is self or self.caller.sub_agent):
            self._take_its_place(request, prompt, is_new_turn=False)
        self.length, self.tools, self.forces_a_call = request.end, request.tools, request.forces_a_call
        for asked, result in unread:
            if call := self._take_pending(asked, result) or (asked and self.tool_call(asked)):
                self._note(call.call_id)
                await sansio.arun(call.returned(result))
        self._drop_pending()

    def _unread(self, request: ModelRequest, is_new: bool) -> tuple[list[tuple[Call | None, Result]], str]:
        """The results that are new, oldest first; and the prompt before them, if it was reached.

        A conversation that is met in mid-turn is read from that prompt, so a restart does not hide a loop.
        """
        unread: list[tuple[Call | None, Result]] = []
        back, pending = 0, {call.call_id for call in self.pending}
        while (round := request.round(back)) and (round.results or not _is_a_prompt(round)):
            has_ids = bool(round.results) and all(is_unique(result.id) for result in round.results)
            if back and not (has_ids or (is_new and not (round.results and self.caller.engine.server))):
                break
            pairs = _pairs(round)
            new = [pair for pair in pairs if pair[1].id not in self._seen or (not back and pair[1].id in pending)]
            if not (has_ids or back) and self.stops_told and round.start < self.length:
                new = []  # they came with the request that was refused
            unread[:0] = new
            if len(new) < len(pairs) or not (is_new or new):
                break
            back += 1
        return unread, round.said if round and not round.results else ""

    def added_result(self, request: ModelRequest) -> str | None:
        """A result that the client has joined to the last message of its previous request."""
        text, length = request.last_text, self._ending[0]
        result = result_in(text[length:]) if request.stem == self.stem and len(text) > length else None
        return result if result is not None and _measured(text[:length]) == self._ending else None

    def _in_text(self, request: ModelRequest) -> list[tuple[Call | None, Result]]:
        """One text for several calls does not say what became of a write among them, so that stays claimed."""
        latest = request.latest
        if self.asked:
            result = self.added_result(request) if request.stem == self.stem else result_in(latest.said)
            writes = [call.call_id for call in self.pending if call.is_claimed and len(self.asked) > 1]
            calls = [call for call in self.asked if call.id not in writes]
        elif self.stops_told or is_from_a_person(latest.said):  # who may well answer some code with an error
            return []
        else:
            result, calls = result_in(latest.said), [call] if (call := call_in(latest.text)) else []
        return [] if result is None else [(call, Result(call.id, result)) for call in calls]

    def _is_a_prompt(self, latest: Round) -> bool:
        """After a stop, a framework that wanted a tool call complains in the user's role."""
        if not self.stops_told:
            return not latest.results and _is_a_prompt(latest)
        if latest.results and self._adds_to_results:
            return False
        complains = begins_like_a_failure(latest.said) or (self.forces_a_call and self.stops_told == 1)
        return not complains and bool(latest.said) and is_from_a_person(latest.said)

    def _take_its_place(self, request: ModelRequest, prompt: str, is_new_turn: bool) -> None:
        """It becomes the lead, unless the lead is at work: then it is a sub-agent, or works beside the lead."""
        run, lead, name = self.run, self.run.lead, self.identity.agent
        self.prompt = prompt[-_MAX_PROMPT:]
        if self.naming:
            return
        if not self.is_sub_agent and lead and lead is not self and lead._is_at_work(request):
            self.caller, self.is_sub_agent = run.caller.for_agent(name or "agent"), bool(lead.pending)
        elif not self.is_sub_agent:
            if lead and lead is not self:
                lead.caller = run.caller.for_agent(lead.identity.agent)
                lead._release_pending()
                self.stops_told = lead.stops_told
            run.lead, self.caller = self, run.caller
            if is_new_turn:
                run.caller.begin_turn(name, prompt)
        if not run.caller.local.began:
            _join_turn(run.caller, name, prompt)

    def _is_at_work(self, other: ModelRequest) -> bool:
        if self.in_flight:
            return bool(self.tools or not other.tools)  # a call with no tools, as for a title, leads nothing
        if not self.pending or self.forces_a_call or self.caller.engine.now() > self.answered_at + _ABANDONED:
            return False
        return other.tools != self.tools or any(STARTS_AGENTS.search(call.tool.name) for call in self.pending)

    def name(self, call_id: str) -> None:
        """Opens its session, if it has none yet."""
        if naming := self.naming:
            self.naming, self.run = None, naming(call_id)
            self.caller, self.run.lead = self.run.caller, self
            self.caller.begin_turn(self.identity.agent, self.prompt)
            for call in self.in_flight:
                call.move_to(self.caller)

    async def begin_call(self, request: ModelRequest, upstream: str) -> ProxiedModelCall:
        """Raises the Guard's refusal."""
        call = await ProxiedModelCall(self.caller, request, upstream, self._bill).__aenter__()
        self.stops_told, self._adds_to_results = 0, bool(request.latest.results and request.latest.said)
        self.in_flight.append(call)
        return call

    def end_call(self, call: ProxiedModelCall, reply: Api, error: BaseException | None) -> None:
        self.name(reply.calls[0].id if reply.calls else "")
        self.in_flight.remove(call)
        call.finish(reply, error)
        self._bill = call.bill

    def tool_call(self, asked: Call) -> ProxiedToolCall:
        self.name(asked.id)
        is_first = is_unique(asked.id) and asked.id not in self._seen
        return ProxiedToolCall(self.caller, asked, is_first)

    def give(self, call: ProxiedToolCall) -> None:
        """The call was admitted, and goes to the agent."""
        if call.write:
            call.write.stop_waiting_for()  # its result comes with a later request, so a repeat must not wait for it
        self.pending.append(call)
        del self.pending[:-MAX_SEEN]

    def withhold(self, call: ProxiedToolCall) -> None:
        self._note(call.call_id)  # its refusal was a step

    def _note(self, call_id: str) -> None:
        if is_unique(call_id):
            put(self._seen, call_id, None, MAX_SEEN)

    def _take_pending(self, asked: Call | None, result: Result) -> ProxiedToolCall | None:
        """Some clients give calls ids of their own."""
        named = [call for call in self.pending if asked is None or call.tool.name == asked.name]
        same = [call for call in named if asked is None or call.given == asked.arguments]
        by_id = (call for call in reversed(same + named) if result.id and call.call_id == result.id)
        if call := next(by_id, None) or (same[0] if asked and same else None):
            self.pending.remove(call)
            call.start, call.call_id = max(call.start, self.answered_at), result.id or call.call_id
        return call

    def close(self) -> None:
        self._release_pending()
        if self.run.lead is self:
            self.run.lead = None

    def _release_pending(self) -> None:
        with self.caller.engine.lock:
            for call in self.pending:
                call.caller.local.running.release(call.reservation)

    def _drop_pending(self) -> None:
        """Calls that were not answered stop counting toward budgets. A write stays claimed, since it may have run."""
        self._release_pending()
        self.pending = [call for call in self.pending if call.is_claimed and is_unique(call.call_id)]


def reply_mark(text: str, calls: list[Call]) -> int:
    """Identifies an answer when it comes back in a transcript."""
    asked = [(call.name, call.arguments) for call in calls]
    return xxh3_64_intdigest(msgspec.json.encode(asked or "".join(text.split()), order="sorted"))


def _measured(text: str) -> tuple[int, int]:
    return len(text), xxh3_64_intdigest(text.encode())


def _is_a_prompt(round: Round) -> bool:
    return bool(round.said or not round.start) and is_from_a_person(round.said)


def _pairs(round: Round) -> list[tuple[Call | None, Result]]:
    """Calls that have no ids of their own are answered in order."""
    by_id = {call.id: call for call in round.calls if call.id}
    if len(by_id) == len(round.calls) and any(result.id in by_id for result in round.results):
        return [(by_id.get(result.id), result) for result in round.results]
    return [(round.calls[at] if at < len(round.calls) else None, each) for at, each in enumerate(round.results)]


def _join_turn(caller: AgentContext, agent: str, prompt: str) -> None:
    """The server is told of no new turn, which would lift the commands that it has issued in this one."""
    engine, local = caller.engine, caller.local
    step = caller.step(Kind.USER, "", caller.agent)
    step.agent_name, step.prompt = agent, text_content(prompt, excerpts=False) if prompt else None
    with engine.lock:
        local.began = step.turn = _LONG_AGO
        local.root.name, local.needs_totals = agent, engine.server is not None
        judge(local.core, step, engine.compiled)
