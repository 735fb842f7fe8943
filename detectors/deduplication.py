"""Makes a call count once, however often and by whomever it is reported."""

import re
from functools import lru_cache

from msgspec import Struct, field, structs
from xxhash import xxh3_64_digest

from tripcoil.detectors.guard_matching import GUARD, REPORT, Charge, GuardMatcher, Unmatched, charge_of, short_hash
from tripcoil.detectors.kinds import MODEL, TOOL, USER
from tripcoil.detectors.step import Step

WINDOW = 2048  # steps
STANDBY = "standby/"  # prefix of a source whose tool calls count only if no other source traces them
REBUILT = STANDBY + "transcript"
MCP = STANDBY + "mcp/"  # prefix of an MCP client's or server's own spans
TOTALS = "totals/"  # prefix of a source that reports the usage of a whole run
HOOKED = "hooked/"  # prefix of a source whose tool calls are dropped while a hook reports the session

_BEFORE_A_GUARD = 32  # steps of a session that may arrive before its Guard's first
_MAX_SOURCES = 16
_MAX_MARKS = 256
_MAX_NAMES = 32
_MAX_MODELS = 48
_NAMES_CACHED = 1024
_SPAN, _CALL, _TOOL, _MARK = 6, 5, 3, 4  # bytes in a hash
_NO_ID, _NO_TOOL = bytes(_CALL), bytes(_TOOL)
_SAME_END, _SAME_START = 0.25, 1.0  # seconds by which two reports of one model call may differ
_RANDOM = re.compile(r"(?=[A-Za-z0-9]*(\d[A-Za-z]|[a-z][A-Z]{2}|\d{8}))[A-Za-z0-9]{8}")


def is_unique(call_id: str) -> bool:
    """Some providers number the calls of each response, as in "call_0", so that an id comes again and again."""
    return _RANDOM.search(call_id) is not None


def is_same_tool(one: str, other: str) -> bool:
    """An MCP client may put its server's name before a tool's, as in `billing_search` or `mcp__billing__search`."""
    short, long = sorted((one, other), key=len)
    return short == long or (long.endswith(short) and long[-len(short) - 1] in "_-.:/")


class SeenModelCall(Struct, array_like=True, gc=False):
    span: int
    parent: int
    id: int  # 0 if unknown
    sources: int  # a bit for each that has reported it
    start: float
    end: float
    usage: Charge
    embedding: bool = False
    stands_in: bool = False  # it is only a span around the call, which may outlast it by any time


class Deduplicator(Struct, omit_defaults=True, gc=False):
    """Hashes are concatenated in byte arrays, which are small to store. `rfind` searches them faster than `in`."""

    spans: bytearray = bytearray()
    calls: bytearray = bytearray()  # for each report: its call id, the number of its source, its tool
    traced: bytearray = bytearray()  # tool names and traces that have tool spans
    announced: bytearray = bytearray()  # prompts and calls with no id that were reported, and not yet exported
    hooked: bool = False  # this turn's prompt was reported
    sources: list[int] = []  # hashes of their names; they are numbered from 1
    models: list[SeenModelCall] = []  # the latest, which can be matched without an id and can gain usage
    guard: GuardMatcher = field(default_factory=GuardMatcher)
    standby_tools: list[str] = []  # names that standby sources gave, which another source may spell with a prefix

    def deduplicate(self, step: Step) -> Step | None:
        """The step if it is new; a usage-only step if just its tokens or cost are new; else None."""
        if not self._is_new(_identity(step)):
            return None
        guard = self.guard
        if step.source == GUARD:
            placed = guard.place_in_turn(step)
            return None if placed is None or guard.is_in_totals(placed) else self._match_with_guard(placed)
        if (new := self._deduplicate_exported(step)) is None:
            return None
        if step.turn:
            guard.guarded = True
        if guard.guarded or len(self.spans) <= _BEFORE_A_GUARD * _SPAN:
            return self._match_with_guard(new)
        if guard.from_others:
            guard.from_others.clear()
        return new

    def is_new_command(self, command_id: str) -> bool:
        """Whether a Guard reports this command for the first time."""
        return self._is_new(_hash(command_id, _SPAN))

    def _is_new(self, identity: bytes) -> bool:
        if self.spans.rfind(identity) >= 0:
            return False
        _append(self.spans, identity, WINDOW)
        return True

    def _match_with_guard(self, step: Step) -> Step | None:
        if self.guard.agents:
            step = self.guard.with_shared_agent_key(step)
        if step.kind > USER or step.usage_only:
            return step
        rebuilt = step.source == REBUILT  # a transcript has every call in order, but not as the Guard spells it
        untimed = step.source != GUARD and (
            rebuilt or step.kind is USER or (step.source == REPORT and step.kind is TOOL)
        )
        earlier = self.guard.match(structs.replace(step, tool=None) if rebuilt else step, untimed)
        if earlier is None:
            return step
        if earlier.doubtful and earlier.charge and earlier.charge.input_tokens != step.input_tokens:
            return None
        # A gateway's answer in place of a refused call may show the usage of a reply before it, which has counted.
        is_refused = step.refused or earlier.refused
        return self._add_usage(earlier, earlier.charge, step) if earlier.charge and not is_refused else None

    def _add_usage(self, earlier: Unmatched, had: Charge, step: Step) -> Step | None:
        """The Guard's charge is kept, since the Guard enforces it. The total is saved to compare with later spans."""
        by_guard, has = step.source == GUARD, charge_of(step)
        span = earlier.span if by_guard else short_hash(step.span_id)
        known = next((each for each in reversed(self.models) if each.span == span), None)
        had = known.usage if known and by_guard else had
        total = has.with_report(had) if by_guard else had.with_report(has)
        if known:
            known.usage = total
        return _difference(had, total, step)

    def _deduplicate_exported(self, step: Step) -> Step | None:
        if step.kind is MODEL:
            if step.call_counts == (0, 0):
                return self._deduplicate_model_call(step)
            return self._beyond_its_calls(step) if step.source.startswith(TOTALS) else step
        if step.kind is TOOL or step.kind is USER:
            return step if self._is_new_to_hooks_and_spans(step) else None
        return step

    def _beyond_its_calls(self, totals: Step) -> Step | None:
        """A run's totals stand for calls that were not reported, and replace the estimates of those with no usage."""
        calls = [
            each for each in self.models if totals.start <= each.end <= totals.end + _SAME_END and not each.embedding
        ]
        if not calls:
            if self.guard.saw_a_model_call(totals.start, totals.end):
                return None
            self.guard.totalled = totals.start, totals.end
            return totals
        if any(each.usage.input_tokens or each.usage.output_tokens for each in calls):
            return None
        had = Charge._make([*map(sum, zip(*(each.usage[:-1] for each in calls), strict=True)), ""])
        self.models = [each for each in self.models if each not in calls]
        return _difference(had, charge_of(totals), structs.replace(totals, call_counts=(0, 0)))

    def knows(self, step: Step) -> bool:
        return bool(self.spans) and self.spans.rfind(_identity(step)) >= 0

    def _is_new_to_hooks_and_spans(self, step: Step) -> bool:
        """For a prompt or a tool call, the two kinds that hooks report."""
        if step.source == REPORT:
            if not step.call_id:
                _append(self.announced, _hash(step.name.lower(), _MARK), _MAX_MARKS)
                self.hooked = self.hooked or step.kind is USER
                return True
        elif self.announced and self._was_announced(step):
            return False
        if step.kind is USER:
            self.hooked = False
            return True
        if self.hooked and step.source.startswith(HOOKED):  # it may overtake the hook's report
            return False
        return self._is_new_tool_call(step)

    def _was_announced(self, step: Step) -> bool:
        """A hook reports before an exporter sends, but does not see every call, so calls are matched by name."""
        if (at := self.announced.find(_hash(step.name.lower(), _MARK))) >= 0:
            del self.announced[at : at + _MARK]
        return at >= 0

    def _is_new_tool_call(self, step: Step) -> bool:
        tool = _tool_mark(self._common_name(step))
        marks = tool, _hash(step.trace_id, _MARK)
        if step.source.startswith(STANDBY):
            if not step.refused and any(mark in self.traced for mark in marks):
                return False
        elif step.source != REPORT:
            for mark in marks:
                if self.traced.rfind(mark) < 0:
                    _append(self.traced, mark, _MAX_MARKS)
        return self._is_first_report(step, self._source(step), tool[:_TOOL])

    def _common_name(self, step: Step) -> str:
        if self.standby_tools and step.name not in self.standby_tools:
            for name in self.standby_tools:
                if is_same_tool(name, step.name):
                    return name
        if step.source.startswith(STANDBY) and step.name not in self.standby_tools:
            self.standby_tools = [*self.standby_tools, step.name][:_MAX_NAMES]
        return step.name

    def _is_first_report(self, step: Step, source: int, tool: bytes) -> bool:
        call, own = _hash(step.call_id, _CALL) if step.call_id else _NO_ID, source.to_bytes()
        if step.source == REBUILT and self.calls.rfind(call + own) >= 0 and is_unique(step.call_id):
            return False  # a model call was tried again with the same transcript
        first = len(self.sources) == 1 or not self._another_reported(call, own, tool)
        _append(self.calls, call + own + tool, WINDOW)
        return first

    def _another_reported(self, call: bytes, own: bytes, tool: bytes) -> bool:
        """The nth report of an id by one source repeats the nth by another, so ids that are reused do no harm."""
        count = self.calls.count

        def is_ahead(theirs: bytes, ours: bytes) -> bool:
            return self.calls.rfind(theirs) >= 0 and count(theirs) > count(ours)

        for other in map(int.to_bytes, range(1, len(self.sources) + 1)):
            if other == own:
                continue
            if call != _NO_ID and is_ahead(call + other, call + own):
                return True
            # Where either has no id, tool calls are matched by their number.
            if tool != _NO_TOOL and is_ahead((b"" if call == _NO_ID else _NO_ID) + other + tool, own + tool):
                return True
        return False

    def _deduplicate_model_call(self, step: Step) -> Step | None:
        source = self._source(step)
        usage = charge_of(step)
        call_id = short_hash(step.call_id) if step.call_id else 0
        report = SeenModelCall(
            short_hash(step.span_id), short_hash(step.parent_id), call_id, 1 << source, step.start, step.end, usage
        )
        report.embedding = step.nested
        report.stands_in = not step.input_tokens and step.source.startswith(STANDBY)
        if step.source == REPORT and is_unique(step.call_id):  # sent again, or beside each tool that it asked for
            for earlier in self.models:
                if earlier.id == call_id:
                    return _merge_reports(earlier, report, step)
        first = not step.call_id or self._is_first_report(step, source, _NO_TOOL)
        if known := self._earlier_report(report, by_id=not first):
            return _merge_reports(known, report, step)
        if not first or (step.usage_only and not (step.relinked or step.nested)):
            return None
        self.models.append(report)
        if len(self.models) > _MAX_MODELS:
            del self.models[0]
        return step

    def _earlier_report(self, report: SeenModelCall, by_id: bool) -> SeenModelCall | None:
        """An earlier report of the same call. If several could be, the nearest in time."""
        nearest = None
        for known in self.models if len(self.sources) > 1 else self.models[-1:]:
            if _are_same_call(known, report, by_id) and (
                nearest is None or abs(known.end - report.end) < abs(nearest.end - report.end)
            ):
                nearest = known
        return nearest

    def _source(self, step: Step) -> int:
        source = short_hash(step.source)
        if source not in self.sources:
            if len(self.sources) >= _MAX_SOURCES:
                return _MAX_SOURCES
            self.sources.append(source)
        return self.sources.index(source) + 1


def _identity(step: Step) -> bytes:
    position = step.end if step.source == REBUILT else ""  # these share their model call's span
    return _hash(f"{step.trace_id}{step.span_id}{int(step.kind)}{int(step.usage_only)}{position}", _SPAN)


@lru_cache(_NAMES_CACHED)
def _tool_mark(name: str) -> bytes:
    return _hash(name.lower().replace(" ", "_"), _MARK)


def _are_same_call(known: SeenModelCall, report: SeenModelCall, by_id: bool) -> bool:
    if known.embedding != report.embedding:
        return False
    if report.span == known.parent or report.parent == known.span:
        # Further calls under one outer span are its retries.
        return report.span == known.parent or not known.sources & report.sources or known.sources.bit_count() == 1
    if known.sources & report.sources:
        return False
    if known.id and report.id:
        return by_id and known.id == report.id
    outer, inner = (known, report) if known.stands_in else (report, known)
    if outer.stands_in and outer.start <= inner.start and inner.end <= outer.end:
        return True
    if abs(known.end - report.end) > _SAME_END or abs(known.start - report.start) > _SAME_START:
        return False
    if known.usage[2] and report.usage[2]:
        return known.usage[2] == report.usage[2]
    return (known.start - report.start) * (known.end - report.end) <= 0  # one lies within the other


def _merge_reports(known: SeenModelCall, report: SeenModelCall, step: Step) -> Step | None:
    """What a second report adds to the first."""
    known.sources |= report.sources
    known.id = known.id or report.id
    if report.span == known.parent:
        known.span, known.parent = report.span, report.parent
    had, known.usage = known.usage, known.usage.with_report(report.usage)
    return _difference(had, known.usage, step)


def _difference(had: Charge, total: Charge, step: Step) -> Step | None:
    if total == had:
        return None
    more = {name: now - before for name, now, before in zip(Charge._fields, total[:-1], had[:-1], strict=False)}
    return structs.replace(step, usage_only=True, said=None, prompt=None, name=had.model or step.name, **more)


def _hash(value: str, size: int) -> bytes:
    return xxh3_64_digest(value.encode("utf-8", "replace"))[:size]


def _append(entries: bytearray, entry: bytes, most: int) -> None:
    entries += entry
    if len(entries) > most * len(entry):
        del entries[: len(entry)]
