"""A file of cases."""

from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from tripcoil.detectors.policy.file import MAX_BYTES, parse_as
from tripcoil.detectors.policy.schema import Amount, FallbackAction, Risk
from tripcoil.detectors.units import Duration, Section
from tripcoil.tuning.errors import TuningError

MAX_STEPS = 20_000  # of a case, with `times` multiplied out
_A_YEAR = 365 * 86400
_BELONGS_TO = {
    **dict.fromkeys(["arguments", "result", "error", "risk"], ("tool",)),
    **dict.fromkeys(["agent", "seconds", "tokens", "cost_usd"], ("tool", "say")),
}


class Expecting(Section):
    """What the strongest command must be."""

    expect: Literal["none", "no_halt", "halt", "nudge", "degrade", "block", "pause", "stop"] | None = None
    rule: str | None = None
    fallback: FallbackAction | None = None

    def __post_init__(self) -> None:
        if (self.rule or self.fallback) and self.expect in (None, "none", "no_halt"):
            raise ValueError("`rule` and `fallback` need an `expect` that names a command")


class Move(Expecting):
    user: str | None = None
    say: str | None = None
    tool: str | None = None
    steps: list["Move"] = []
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


_DEFAULTS = {each.name: each.default for each in structs.fields(Move)}


class Case(Expecting, kw_only=True):
    name: str
    steps: list[Move]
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
    cases: list[Case]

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


def shipped_cases() -> list[Case]:
    return _parse(shipped_text(), "adversarial.yaml").cases


def _parse(text: bytes | str, source: str) -> CaseFile:
    return parse_as(CaseFile, text, source, "`tripcoil policy cases` prints examples")
