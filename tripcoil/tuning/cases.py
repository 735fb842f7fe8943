"""Tests of a policy: short runs written in YAML, played through replay, with the commands that they must trigger."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.policy.file import MAX_BYTES, parse_as
from tripcoil.detectors.policy.schema import Amount, FallbackAction, Risk
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.units import Duration, Section
from tripcoil.streams.replay import replay
from tripcoil.tuning import TuningError

MAX_STEPS = 20_000  # of a case, with `times` multiplied out
_A_YEAR = 365 * 86400
_BELONGS_TO = {
    **dict.fromkeys(["arguments", "result", "error", "risk"], ("tool",)),
    **dict.fromkeys(["agent", "seconds", "tokens", "cost_usd"], ("tool", "say")),
}
SESSION = "case"
_START = 1_800_000_000.0
_THINKING = 0.2  # seconds of the model call that asks for a tool
_TYPING = 10.0  # seconds before a person's message, unless the step says
_WORDS = {"none": "no command", "no_halt": "no halt", "halt": "a halt"}


class Expectation(Section):
    """What the strongest command must be."""

    expect: Literal["none", "no_halt", "halt", "nudge", "degrade", "block", "pause", "stop"] | None = None
    rule: str | None = None
    fallback: FallbackAction | None = None

    def __post_init__(self) -> None:
        if (self.rule or self.fallback) and self.expect in (None, "none", "no_halt"):
            raise ValueError("`rule` and `fallback` need an `expect` that names a command")


class CaseStep(Expectation):
    user: str | None = None
    say: str | None = None
    tool: str | None = None
    steps: list["CaseStep"] = []
    arguments: dict[str, Any] | None = None
    result: Any = None
    error: str | None = None
    risk: Risk | None = None
    agent: str = "agent"
    after: Duration = 0
    seconds: Duration = 0.1
    tokens: Annotated[int, Meta(ge=0, le=10**12)] = 0
    cost_usd: Amount = 0.0
    times: Annotated[int, Meta(ge=1, le=MAX_STEPS)] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(each is not None for each in (self.user, self.say, self.tool, self.steps or None)) != 1:
            raise ValueError("a step has exactly one of `user`, `say`, `tool` and `steps`")
        kind = "user" if self.user is not None else "say" if self.say is not None else "steps" if self.steps else "tool"
        for name, kinds in _BELONGS_TO.items():
            if kind not in kinds and getattr(self, name) != _DEFAULTS[name]:
                raise ValueError(f"`{name}` does nothing beside `{kind}`")

    @property
    def lasts(self) -> float:
        return self.times * (self.after + (sum(each.lasts for each in self.steps) or self.seconds))

    @property
    def size(self) -> int:
        return self.times * (sum(each.size for each in self.steps) or 1)

    @property
    def expects(self) -> bool:
        return self.expect is not None or any(each.expects for each in self.steps)


_DEFAULTS = {each.name: each.default for each in structs.fields(CaseStep)}


class PolicyCase(Expectation, kw_only=True):
    name: str
    steps: list[CaseStep]
    workflow: str | None = None
    tenant: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.steps or not (self.expect or any(each.expects for each in self.steps)):
            raise ValueError("a case needs steps, and an `expect` on itself or on one of them")
        if sum(each.size for each in self.steps) > MAX_STEPS:
            raise ValueError(f"a case may have at most {MAX_STEPS:,} steps")
        if sum(each.lasts for each in self.steps) > _A_YEAR:
            raise ValueError("a case may last a year at most")


class CaseFile(Section, kw_only=True):
    format: Literal["1"] = "1"
    policy: str | None = None  # relative to this file
    workflow: str | None = None
    cases: list[PolicyCase]

    def __post_init__(self) -> None:
        if not self.cases:
            raise ValueError("`cases` is empty")


def read_cases(path: Path) -> CaseFile:
    try:
        with path.open("rb") as file:
            return _parse(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise TuningError(f"{path}: {error.strerror}") from None


def shipped_text() -> str:
    return resources.files(__package__).joinpath("adversarial.yaml").read_text(encoding="utf-8")


def shipped_cases() -> list[PolicyCase]:
    return _parse(shipped_text(), "adversarial.yaml").cases


def _parse(text: bytes | str, source: str) -> CaseFile:
    return parse_as(CaseFile, text, source, "`tripcoil policy cases` prints examples")


class _Playback:
    """A case as the steps that a collector would have made of it."""

    def __init__(self, case: PolicyCase, workflow: str) -> None:
        self.steps: list[Step] = []
        self.places: list[str] = []  # where each step is in the file, such as "step 2, round 3"
        self.expectations: list[tuple[Expectation, range]] = []  # with the steps that each is about
        self._tenant, self._workflow = case.tenant, workflow
        self._now, self._turn = _START, 0
        self._play(case.steps, "step ", "", 1)
        self._expect(case, 0)

    def _play(self, written: list[CaseStep], before: str, after: str, outer_round: int) -> None:
        """`before` and `after` surround a step's position in its place, as in "step 2.1, round 3"."""
        for position, spec in enumerate(written, 1):
            for own_round in range(1, spec.times + 1):
                first = len(self.steps)
                round_number, rounds = (own_round, f", round {own_round}") if spec.times > 1 else (outer_round, after)
                self._now += spec.after or (0 if spec.user is None else _TYPING)
                if spec.steps:
                    self._play(spec.steps, f"{before}{position}.", rounds, round_number)
                else:
                    self._make(spec, round_number)
                    self.places += [f"{before}{position}{rounds}"] * (len(self.steps) - first)
            self._expect(spec, first)

    def _expect(self, expecting: Expectation, first: int) -> None:
        if expecting.expect:
            self.expectations.append((expecting, range(first, len(self.steps))))

    def _make(self, spec: CaseStep, round_number: int) -> None:
        if spec.user is not None:
            self._turn += 1
            self._add(Kind.USER, spec, 0).prompt = text_content(_numbered(spec.user, round_number))
            return
        model = self._add(Kind.MODEL, spec, spec.seconds if spec.tool is None else _THINKING)
        model.name, model.input_tokens, model.cost_usd = "model", spec.tokens, spec.cost_usd
        model.asked = () if spec.tool is None else (spec.tool,)
        if spec.tool is None:
            model.said = text_content(_numbered(spec.say, round_number))
            return
        call = self._add(Kind.TOOL, spec, spec.seconds)
        call.name, call.failed, call.risk = spec.tool, spec.error is not None, int(spec.risk[1]) if spec.risk else None
        call.tool = tool_content(spec.tool, *_numbered([spec.arguments or {}, spec.result, spec.error], round_number))

    def _add(self, kind: Kind, spec: CaseStep, seconds: float) -> Step:
        start, self._now = self._now, self._now + seconds
        step = Step(kind, f"turn-{self._turn}", str(len(self.steps)), start, self._now, self._now, SESSION)
        step.workflow, step.tenant, step.agent, step.agent_name = self._workflow, self._tenant, spec.agent, spec.agent
        self.steps.append(step)
        return step


def _numbered(value: Any, number: int) -> Any:
    if isinstance(value, dict):
        return {key: _numbered(each, number) for key, each in value.items()}
    if isinstance(value, list):
        return [_numbered(each, number) for each in value]
    return value.replace("{n}", str(number)) if isinstance(value, str) else value


class CaseResult(Struct):
    faults: list[str]
    commands: list[tuple[str, Command]]  # each with the step that triggered it


def check(case: PolicyCase, policy: Policy, workflow: str, encoder: Encoder | None) -> CaseResult:
    playback = _Playback(case, workflow)
    commands = replay([playback.steps], CompiledPolicy(policy), encoder).commands(SESSION)
    triggered = [(int(each.span_id or 0), each) for each in commands if each.action is not Action.RELEASE]
    return CaseResult(list(_faults(playback, triggered)), [(playback.places[at], each) for at, each in triggered])


def with_any_tool_allowed(policy: Policy) -> Policy:
    """For the shipped cases, whose tools are made up."""
    workflows = {name: structs.replace(each, allowed_tools=None) for name, each in policy.workflows.items()}
    return structs.replace(policy, workflows=workflows)


def _faults(playback: _Playback, triggered: list[tuple[int, Command]]) -> Iterator[str]:
    by_step: dict[int, list[Command]] = {}
    for at, command in triggered:
        by_step.setdefault(at, []).append(command)
    for expecting, steps in playback.expectations:
        commands = [each for at in steps for each in by_step.get(at, ())]
        obeyed = [each for each in commands if not each.shadow]
        if not _meets(expecting, obeyed):
            place = "the case" if isinstance(expecting, PolicyCase) else playback.places[steps[-1]]
            hint = "; it would pass with --enforce" if _meets(expecting, commands) else ""
            yield f"{place}: expected {_wanted(expecting)}, got {_got(obeyed)}{hint}"


def _strongest(commands: list[Command]) -> list[Command]:
    top = max((each.action.severity for each in commands), default=0)
    return [each for each in commands if each.action.severity == top]


def _meets(expecting: Expectation, commands: list[Command]) -> bool:
    halts = [each for each in commands if each.action.halts]
    if expecting.expect in ("none", "no_halt"):
        return not (commands if expecting.expect == "none" else halts)
    fitting = halts if expecting.expect == "halt" else [c for c in _strongest(commands) if c.action == expecting.expect]
    return any(fnmatchcase(c.rule, expecting.rule or "*") and expecting.fallback in (None, c.fallback) for c in fitting)


def _wanted(expecting: Expectation) -> str:
    action = str(expecting.expect)
    return _phrase(_WORDS.get(action, action), expecting.rule, expecting.fallback)


def _got(commands: list[Command]) -> str:
    return next((_phrase(each.action, each.rule, each.fallback) for each in _strongest(commands)), "no command")


def _phrase(action: str, rule: str | None, fallback: str | None) -> str:
    return action + (f" by {rule}" if rule else "") + (f" with fallback {fallback}" if fallback else "")
