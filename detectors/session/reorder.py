"""Puts a session's steps back in order when its model spans and its tool spans come by different ways.

Steps of one origin are in order already. The first of an origin waits only while a request or a call id shows that an
earlier step is on its way from another. Whatever has waited long enough goes in the order of arrival.
"""

from math import inf

from msgspec import Struct

from tripcoil.detectors.deduplication import REBUILT
from tripcoil.detectors.kinds import END, MODEL, TOOL
from tripcoil.detectors.loops.requests import number_of
from tripcoil.detectors.loops.state import Request
from tripcoil.detectors.session.clocks import EXPORT_DELAY, MAX_CLOCKS
from tripcoil.detectors.session.state import SessionState
from tripcoil.detectors.step import Step

LONGEST_WAIT = EXPORT_DELAY + 1.0
MAX_WAITING = 256  # steps
_MAX_HOSTS = 1024
_SKEW_ERROR = 0.25  # seconds: a measured skew includes the time that it took to start a tool

# The services, or else hosts, whose latest session had its model calls and its tool calls come by different ways. A
# session's own first batch cannot show this: it looks just like that of one which exports only the one kind.
SplitHosts = set[int | str]


class ReorderBuffer(Struct, array_like=True, gc=False):
    waiting: list[tuple[float, Step]] = []  # as they arrived, each with the end of its wait
    models: list[int] = []  # the origins of model calls
    tools: dict[int, float] = {}  # origins with only tool calls: how far each one's clock is ahead, if it is known
    unpaired: bool = False  # waiting is of no use, until a tool call is seen to match a request
    has_ids: bool = False  # one has matched by its id
    service: str = ""  # of the latest origin of model calls

    def holds(self, session: SessionState, step: Step, split: SplitHosts) -> bool:
        """Takes the step if it could be out of order. `pop` gives it back."""
        if not (step.host or (step.source == REBUILT and self.waiting)):  # a Guard's, or reported
            return False
        origin = _origin(step)
        if origin not in self.models and step.host:
            if step.kind is MODEL and not step.nested:
                self.models = [*self.models[1 - MAX_CLOCKS :], origin]
                self.tools.pop(origin, None)
                self.unpaired, self.service = False, step.service
            elif step.kind is TOOL and origin not in self.tools and len(self.tools) < MAX_CLOCKS:
                self.tools[origin], self.unpaired = inf, False
        elif step.kind is TOOL and split and not self.tools:
            split -= {step.host, step.service}
        if not self.waiting and not (self.models and self.tools):
            first = not (session.counts.tool_calls if self.models else session.counts.model_calls)
            if self.unpaired or not (first and (step.answers or step.host in split or step.service in split)):
                return False
        self.waiting.append((max(session.received, step.received) + LONGEST_WAIT, step))
        return True

    def pop(self, session: SessionState, split: SplitHosts, now: float = 0.0) -> Step | None:
        """The next step to judge, if one is ready or is due by `now`."""
        if not self.waiting:
            return None
        if (step := self._next_ready(session, split)) is None:
            until, step = self.waiting[0]
            if until > now and len(self.waiting) <= MAX_WAITING and not self.unpaired:
                return None
            self.unpaired = all(skew == inf for skew in self.tools.values())
            if self.unpaired and until <= now < inf:
                split -= {step.host, step.service}
        del self.waiting[next(at for at, (_, each) in enumerate(self.waiting) if each is step)]
        return step

    def _next_ready(self, session: SessionState, split: SplitHosts) -> Step | None:
        """Of the first step of each origin, the earliest by the model's clock, unless it must wait."""
        firsts: dict[int, Step] = {}  # under 0, of all the origins that are not only of tool calls
        for _, step in self.waiting:
            firsts.setdefault(origin if (origin := _origin(step)) in self.tools else 0, step)
        model = firsts.pop(0, None)
        earliest, found = (model.end, model) if model else (inf, None)
        if model and model.kind is MODEL:  # what ends just after it, as its agent does, must not seem to end before
            earliest -= min(_SKEW_ERROR, (model.end - model.start) / 2)
        is_ready, paired = model is not None and not self._lacks_a_call(session, model), None
        for origin, step in firsts.items():
            request = self._request_for(session, step)
            skew = min(self.tools[origin], step.start - request.end if request else inf)
            if request is None and step.kind is TOOL and not step.nested:
                if found is model:  # model calls go ahead of it only to reach its request
                    is_ready = is_ready and any(self._asks_for(each, step) for _, each in self.waiting if each.asked)
            elif step.end - skew <= earliest and (model or not _may_follow_a_model_call(session, step, request, skew)):
                earliest, found, paired, is_ready = step.end - skew, step, request, True
        if found and paired:
            self._pair(found, paired, split)
        return found if is_ready else None

    def _pair(self, step: Step, request: Request, split: SplitHosts) -> None:
        origin = _origin(step)
        self.tools[origin] = min(self.tools[origin], step.start - request.end)
        self.unpaired, self.has_ids = False, self.has_ids or request.id == number_of(step.call_id) != 0
        if len(split) > _MAX_HOSTS:
            split.clear()
        split |= {self.models[-1] // 2, step.host} if self.service == step.service else {self.service, step.service}

    def _lacks_a_call(self, session: SessionState, step: Step) -> bool:
        """Whether a tool call that was asked for earlier could have ended before this step, and has not arrived."""
        if step.source == REBUILT or step.kind is TOOL:
            return False
        loops = session.loops
        calls = [each for _, each in self.waiting if each.kind is TOOL]
        for key, agent in loops.agents.items():
            since = agent.spoke if key == step.agent else loops.spoke  # earlier requests have had their wait
            for request in agent.requests:
                awaited = request.end >= since or request.id == step.answers != 0
                if awaited and request.tool and not any(self._is_for(request.id, request.tool, each) for each in calls):
                    return True
        return False

    def _request_for(self, session: SessionState, step: Step) -> Request | None:
        if step.kind is not TOOL:
            return None
        requests = (each for agent in session.loops.agents.values() for each in agent.requests)
        found = [each for each in requests if self._is_for(each.id, each.tool, step)]
        return max(found, key=lambda each: (each.id == number_of(step.call_id) != 0, each.end), default=None)

    def _asks_for(self, model: Step, call: Step) -> bool:
        ids = model.asked_ids or (0,) * len(model.asked or ())
        return any(self._is_for(id, number_of(tool), call) for id, tool in zip(ids, model.asked or (), strict=False))

    def _is_for(self, call_id: int, tool: int, call: Step) -> bool:
        """A tool's server may have ids of its own, so a name will do until an id has matched."""
        if call_id and call.call_id and (call_id == number_of(call.call_id) or self.has_ids):
            return call_id == number_of(call.call_id)
        return tool == number_of(call.name)


def _origin(step: Step) -> int:
    return step.host * 2 + step.linked


def _may_follow_a_model_call(session: SessionState, step: Step, request: Request | None, skew: float) -> bool:
    """Other agents may have spoken while the tool ran, or the agent that ends has not been heard to answer."""
    agent = session.loops.agents.get(step.agent)
    if request:
        return request.end < session.loops.spoke < step.end - skew or bool(agent and agent.delegated > 0)
    return step.kind is END and (not (agent.answered or agent.ended) if agent else bool(step.parent_id))
