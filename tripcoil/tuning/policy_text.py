"""Writes a tuned policy as YAML, with a comment on everything that changed."""

import json
import math
import re
import textwrap
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import yaml
from msgspec import Struct, structs

from tripcoil.detectors.policy import Policy
from tripcoil.tuning.edits import KeyPath, path_of_budget
from tripcoil.tuning.figures import plural
from tripcoil.tuning.tuned import Tuned

_WIDTH = 110
_PLAIN = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_MEANINGS = {
    "patience": "multiplies every count",
    "same_failures": "identical failures of one call that halt",
    "same_answers": "identical answers to one call that halt",
    "near_duplicates": "wordings of one request that halt",
    "similarity": "how alike two wordings must be",
    "cycle_rounds": "rounds of a cycle that halt",
    "stale_steps": "calls with nothing new that halt",
    "storm_errors": "like failures under changing arguments that halt",
    "idle_messages": "messages with nothing new that halt",
}


def policy_text(tuned: Tuned) -> str:
    written = f"Written by `tripcoil tune` from {plural(len(tuned.examples), 'run')}."
    header = textwrap.wrap(f"{written} {tuned.headline} {tuned.verdict}", _WIDTH)
    for name, before, after in tuned.score_rows:
        header += ["", f"{name}:", f"  {before} {tuned.score_header[1]}", f"  {after} {tuned.score_header[2]}"]
    lines = [f"# {line}".rstrip() for line in header]
    return "\n".join([*lines, "", *yaml_lines(tuned.policy, dict(_comments(tuned))), ""])


def yaml_lines(policy: Policy, comments: dict[KeyPath, str]) -> Iterator[str]:
    """Defaults are left out, unless there is something to say of them."""

    def lines(entries: dict[str, Any], path: KeyPath) -> Iterator[str]:
        for key, value in entries.items():
            here, start = (*path, key), f"{'  ' * len(path)}{_scalar(key)}:"
            comment = f"  # {comments[here]}" if here in comments else ""
            inner = given(value, here) if isinstance(value, Struct) else value
            if isinstance(inner, dict):
                yield f"{start}{'' if inner else ' {}'}{comment}"
                yield from lines(inner, here)
            else:
                yield f"{start} {_scalar(inner)}{comment}"

    def given(section: Struct, path: KeyPath) -> dict[str, Any]:
        values = {}
        for each in structs.fields(section):
            default = each.default_factory() if callable(each.default_factory) else each.default
            commented = any(key[: len(path) + 1] == (*path, each.name) for key in comments)
            if (value := getattr(section, each.name)) != default or commented:
                values[each.name] = value
        return values

    return lines({"version": policy.version} | given(policy, ()), ())


def _comments(tuned: Tuned) -> Iterator[tuple[KeyPath, str]]:
    for path, (old, _) in tuned.changes.items():
        meaning = "what such a call adds to the drift" if path[-2] == "weights" else _MEANINGS.get(path[-1])
        yield path, f"was {old:g}" + (f"; {meaning}" if meaning else "")
    for each in tuned.budgets:
        path, used = path_of_budget(tuned.policy, each), each.used
        median, high, most = (each.written(used.percentile(p)) for p in (50, 99, 100))
        yield path, f"per {each.per}; in {used.counts.total():,} runs the median was {median}, p99 {high}, most {most}"
        yield (*path[:2], "rules"), "the new budgets only record; delete a line to enforce one"


def _scalar(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_scalar, value))}]"
    if isinstance(value, str):
        if _PLAIN.fullmatch(value) and yaml.safe_load(value) == value:
            return value
        return str(yaml.safe_dump(value, default_style='"', width=math.inf)).strip()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else format(Decimal(repr(value)), "f")
    return json.dumps(value)
