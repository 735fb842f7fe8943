"""Pairs a Guard's report of a call with the span or the hook's report of the same call, whichever comes first.

A Guard and the spans of its process share a clock, so two reports of one call overlap in time. Each report pairs with
at most one other, so what only one side saw still counts.
"""

from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, structs
from xxhash import xxh32_intdigest

from tripcoil.detectors.bounded import put
from tripcoil.detectors.kinds import END, MODEL, TOOL, USER
from tripcoil.detectors.step import Kind, Step

GUARD = "guard"  # the source of a Guard's steps
REPORT = "report"  # and of those from `/v1/report`
MAX_UNMATCHED = 2048  # on each side; as many spans as an exporter queues by default
MAX_WAIT = 600.0  # seconds for which a report is kept to be matched
NEAR = 1.0  # seconds between two reports that do not overlap, as when a span is written after its call
MAX_AGENTS = 64
_SAME_END = 0.25
_SURE = 4  # the highest score of a match


class Charge(NamedTuple):
    """What one report of a model call adds to the totals."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float
    estimated_calls: int = 0
    estimated_tokens: int = 0
    stated_calls: int = 0
    model: str = ""  # set for an estimate, so that its replacement is subtracted from the same model's spend

    def with_report(self, other: "Charge") -> "Charge":
        """Takes the other's tokens if they are more, and its cost if that ranks higher: stated, listed, estimated."""
        has_tokens = self.input_tokens or self.output_tokens
        missed = other.input_tokens > self.input_tokens or other.output_tokens > self.output_tokens
        total = self
        if missed:
            total = Charge(
                max(self[0], other[0]), max(self[1], other[1]), max(self[2], other[2]), *self[3:5], 0, *self[6:]
            )
        if self.stated_calls != other.stated_calls:
            takes_cost = other.stated_calls > self.stated_calls
        elif self.estimated_calls:
            takes_cost = missed or (not other.estimated_calls and bool(other.cost_usd or other.input_tokens))
        else:  # a cost that was stated with no tokens is the whole call's
            takes_cost = missed and other.cost_usd > self.cost_usd
            takes_cost = takes_cost and not (self.cost_usd and (other.estimated_calls or not has_tokens))
        if not takes_cost:
            return total
        return total._replace(
            cost_usd=other.cost_usd, estimated_calls=other.estimated_calls, stated_calls=other.stated_calls
        )


class Unmatched(Struct, array_like=True, gc=False):
    """A call that only one side has reported. Hashes are 0 for what is unknown."""

    name: int  # of its kind and its tool
    start: float
    end: float
    received: float
    call_id: int
    content: int  # of a tool's arguments, or a model's output tokens
    refused: bool
    paused: bool
    untimed: bool  # it was reported afterwards, so its times only show that the call had ended
    agent: str
    span: int
    charge: Charge | None
    doubtful: bool = False  # it was paired with a report that differs, so a better match may still come
    dropped: bool = False  # it was the later of such a pair, so that better match must count
    by_report: bool = False


class GuardMatcher(Struct, omit_defaults=True, gc=False):
    guarded: bool = False  # a Guard has sent a step, or labelled a span
    from_guard: list[Unmatched] = []
    from_others: list[Unmatched] = []
    agents: dict[str, str] = {}  # the key that an agent is counted under, by the other side's key for it
    turn: float = 0.0  # when a Guard last began a turn
    totalled: tuple[float, float] = (0.0, 0.0)  # the start and end of the latest run whose totals were counted

    def match(self, step: Step, untimed: bool) -> Unmatched | None:
        """The earlier report of this call. With none, the step is kept to be matched itself."""
        by_guard, report = step.source == GUARD, _report(step, untimed)
        own, other = (self.from_guard, self.from_others) if by_guard else (self.from_others, self.from_guard)
        earlier = None
        if other and (at := _best(other, report, step.kind, by_guard)) is not None:
            if _agree(earlier := other[at], report):
                del other[at]
                self._same_agent(step.agent, earlier.agent)
                return None if earlier.dropped else earlier
            earlier.doubtful = report.doubtful = report.dropped = True
        own.append(report)
        for reports in own, other:
            while reports and (len(reports) > MAX_UNMATCHED or reports[0].received < step.received - MAX_WAIT):
                del reports[0]
        return earlier

    def saw_a_model_call(self, start: float, end: float) -> bool:
        """Whether a Guard reported one in this time, and no span did."""
        return any(each.charge and not each.refused and start <= each.end <= end for each in self.from_guard)

    def is_in_totals(self, step: Step) -> bool:
        return step.kind is MODEL and not step.refused and self.totalled[0] < step.end <= self.totalled[1]

    def place_in_turn(self, step: Step) -> Step | None:
        """Places a Guard's step among the session's turns. None if it would begin one that spans have begun."""
        self.guarded = True
        if step.kind is USER:
            self.turn = step.turn
            return None if any(each.start >= step.start for each in self.from_others) else step
        if step.agent or not self.turn or step.turn == self.turn:
            return step
        # Another process began a turn while this one was still at work, so they are two agents.
        return structs.replace(step, agent=f"{step.turn:f}", parent_id=step.session)

    def with_shared_agent_key(self, step: Step) -> Step:
        """Gives both sides one key for an agent. A span's END keeps its own, as it may arrive in the next turn."""
        key = self.agents.get(step.agent)
        return step if key is None or (step.kind is END and step.source != GUARD) else structs.replace(step, agent=key)

    def _same_agent(self, key: str, counted_as: str) -> None:
        """One side may see a single agent where the other sees siblings, and those must stay apart."""
        agents = self.agents
        if key and counted_as and key != counted_as and {key, counted_as}.isdisjoint([*agents, *agents.values()]):
            put(agents, key, counted_as, MAX_AGENTS)


def charge_of(step: Step) -> Charge:
    tokens = step.input_tokens, step.cached_tokens, step.output_tokens
    basis = step.estimated_calls, step.estimated_tokens, step.stated_calls
    return Charge(*tokens, step.cost_usd or 0.0, *basis, step.name if step.estimated_calls else "")


def short_hash(value: str) -> int:
    return xxh32_intdigest(value.encode("utf-8", "replace"))


def _report(step: Step, untimed: bool) -> Unmatched:
    is_model = step.kind is MODEL
    return Unmatched(
        _tool_hash(step.name) if step.kind is TOOL else int(step.kind),
        step.start,
        step.end,
        step.received,
        short_hash(step.call_id) if step.call_id else 0,
        short_hash(step.tool.call) if step.tool and step.tool.call else step.output_tokens,
        step.refused,
        step.paused,
        untimed,
        step.agent,
        short_hash(step.span_id) if is_model else 0,
        charge_of(step) if is_model else None,
        by_report=step.source == REPORT,
    )


@lru_cache(1024)
def _tool_hash(name: str) -> int:
    return short_hash("".join(filter(str.isalnum, name.lower())))


def _best(earlier: list[Unmatched], report: Unmatched, kind: Kind, by_guard: bool) -> int | None:
    """The best match's index. Ties go to the oldest, since both sides report calls in the order in which they end."""
    best, most = None, 0
    for at, each in enumerate(earlier):
        if each.name == report.name:
            score = _score(report, each, kind) if by_guard else _score(each, report, kind)
            if score > most:
                best, most = at, score
                if score == _SURE:
                    break
    return best


def _agree(one: Unmatched, other: Unmatched) -> bool:
    return one.content == other.content or not (one.content and other.content)


def _score(guard: Unmatched, other: Unmatched, kind: Kind) -> int:
    """How strongly two reports look like one call; 0 if they are two."""
    gap = max(guard.start - other.end, other.start - guard.end)
    after = other.untimed and guard.start <= other.end + NEAR
    same_id = guard.call_id == other.call_id != 0
    if (gap > NEAR and not (after or same_id)) or (guard.paused and not other.refused):
        return 0  # a call that waited and then ran has one span, which belongs to the run
    agree = _agree(guard, other)
    if (guard.doubtful or other.doubtful) and (guard.content != other.content or gap > 0):
        return 0
    if same_id and guard.refused == other.refused:
        return _SURE if agree else 2
    ids_differ = not same_id and guard.call_id and other.call_id
    overlap = (
        other.start <= (guard.start + guard.end) / 2 <= other.end
        or guard.start <= (other.start + other.end) / 2 <= guard.end
    )
    if overlap and not other.untimed:
        if agree:
            return 3 if ids_differ else _SURE  # some instrumentations make up ids
        # Some spell arguments or count tokens in their own way. A call that ran beside it seldom ends with it.
        if abs(guard.end - other.end) <= _SAME_END and not (ids_differ and kind is MODEL):
            return 2
    if same_id:
        return 2
    if other.by_report and kind is MODEL and not (guard.content and other.content):
        return 0  # it may come from another process, and nothing but the time says that they are one call
    return int(agree and not ids_differ and guard.refused == other.refused)
