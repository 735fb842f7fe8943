"""Merges the sections that match a name, key by key: a narrower one changes only the keys that it sets."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import NODEFAULT, structs

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy.schema import Limit
from tripcoil.detectors.units import Section

T = TypeVar("T")

# Sort keys that put the stricter value first.
_STRICTNESS: dict[str, Callable[[Any], float]] = {
    "risk": lambda risk: -int(risk[1]) if risk else inf,
    "approval": lambda approval: approval != "required",
    "per": lambda per: ["session", None, "turn", "step"].index(per),
    "action": lambda action: action != "stop",
    "duplicate_window": lambda seconds: -seconds,
    **dict.fromkeys(["soft", "hard", "timeout", "approval_ttl"], lambda bound: inf if bound is None else bound),
    **dict.fromkeys(["cost_usd", "cost_usd_per_second"], lambda price: -price),
}


class Layer(NamedTuple):
    """A value, with how narrowly its section names the tool or agent, and the workflow."""

    name_rank: int
    workflow_rank: int
    value: Any

    def overrides(self, other: "Layer") -> bool:
        return self is not other and self.name_rank >= other.name_rank and self.workflow_rank >= other.workflow_rank


class Sections(Generic[T]):
    """Sections by name or glob, from each of a workflow's sections (the broadest first)."""

    def __init__(self, *by_pattern: Mapping[str, T]) -> None:
        self._by_pattern = by_pattern
        self.patterns = list(dict.fromkeys(pattern for each in by_pattern for pattern in each))
        self.globs = sorted(filter(is_glob, reversed(self.patterns)), key=len)  # of equal lengths, the first wins

    def matching(self, name: str) -> list[str]:
        """The patterns that match the name, the broadest first."""
        globs = [glob for glob in self.globs if glob != name and fnmatchcase(name, glob)]
        return [*globs, name] if any(name in each for each in self._by_pattern) else globs

    def merged(self, name: str) -> T | None:
        return self.merged_from(self.matching(name))

    def merged_from(self, patterns: list[str]) -> T | None:
        layers = [
            Layer(name_rank, workflow_rank, each[pattern])
            for name_rank, pattern in enumerate(patterns)
            for workflow_rank, each in enumerate(self._by_pattern)
            if pattern in each
        ]
        return _merge(layers, "") if layers else None


def merge(sections: Sequence[T]) -> T:
    """Merges sections that are given the broadest first."""
    merged: T = _merge([Layer(0, rank, section) for rank, section in enumerate(sections)], "")
    return merged


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def may_overlap(one: str, other: str) -> bool:
    """Whether a name could match both globs, going by their plain beginnings and ends."""
    ours, theirs = (re.split(r"[*?]|\[.*\]", glob) for glob in (one, other))
    pairs = [*zip(ours[0], theirs[0], strict=False), *zip(ours[-1][::-1], theirs[-1][::-1], strict=False)]
    return all(a == b for a, b in pairs)


@cache
def defaults_of(kind: type[Section]) -> dict[str, Any]:
    """The default of each policy key in a section."""
    return {
        each.name: each.default if each.default_factory is NODEFAULT else each.default_factory()
        for each in structs.fields(kind)
        if each.name != "explicit"
    }


def keys_set(section: Section) -> dict[str, Any]:
    explicit = getattr(section, "explicit", ())
    defaults = defaults_of(type(section)).items()
    return {key: value for key, default in defaults if (value := getattr(section, key)) != default or key in explicit}


def with_explicit(section: T, keys: Iterable[str]) -> T:
    """Marks these keys as set even where they hold their default."""
    if not (isinstance(section, Section) and hasattr(section, "explicit")):
        return section
    wanted = {*keys, *section.explicit}
    defaults = defaults_of(type(section)).items()
    explicit = tuple(key for key, default in defaults if key in wanted and getattr(section, key) == default)
    return structs.replace(section, explicit=explicit)


def _merge(layers: list[Layer], key: str) -> Any:
    """A narrow workflow's `"*"` and a broad workflow's `refund` do not override each other: the stricter holds."""
    values = [each for each in layers if not isinstance(each.value, Section | dict)]
    layers = [each for each in layers if not any(other.overrides(each) for other in values)]
    nested = [each for each in layers if isinstance(each.value, Section | dict)]
    if not nested:
        return min((each.value for each in reversed(layers)), key=_STRICTNESS.get(key, lambda value: 0))
    by_key: dict[str, list[Layer]] = {}
    for layer in nested:
        for name, value in (layer.value if isinstance(layer.value, dict) else keys_set(layer.value)).items():
            by_key.setdefault(name, []).append(layer._replace(value=value))
    narrowest = nested[-1].value
    merged = {name: _merge(each, "" if isinstance(narrowest, dict) else name) for name, each in by_key.items()}
    if isinstance(narrowest, LoopSettings):  # a tool's are merged once more, over its workflow's
        return with_explicit(LoopSettings(**merged), merged)
    return _limit(narrowest, merged) if isinstance(narrowest, Limit) else type(narrowest)(**merged)


def _limit(narrowest: Limit, keys: dict[str, Any]) -> Limit | None:
    soft, hard = keys.get("soft"), keys.get("hard")
    if soft is not None and hard is not None and soft > hard:
        del keys["soft"]  # it would never be reached
    if keys.get("per") == "step" and narrowest.hard is not None and narrowest.per is None:
        del keys["per"]  # or a plain `cost_usd: 5` would cap no total
    return None if soft is None and hard is None else type(narrowest)(**keys)
