"""Writes a tuned policy as YAML, with a comment on everything that changed."""

import textwrap
from collections.abc import Iterator

from tripcoil.detectors.policy.writing import KeyPath, yaml_lines
from tripcoil.tuning.edits import path_of_budget
from tripcoil.tuning.figures import plural
from tripcoil.tuning.tuned import Tuned

_WIDTH = 110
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


def _comments(tuned: Tuned) -> Iterator[tuple[KeyPath, str]]:
    for path, (old, _) in tuned.changes.items():
        meaning = "what such a call adds to the drift" if path[-2] == "weights" else _MEANINGS.get(path[-1])
        yield path, f"was {old:g}" + (f"; {meaning}" if meaning else "")
    for each in tuned.budgets:
        path, used = path_of_budget(tuned.policy, each), each.used
        median, high, most = (each.written(used.percentile(p)) for p in (50, 99, 100))
        yield path, f"per {each.per}; in {used.counts.total():,} runs the median was {median}, p99 {high}, most {most}"
        yield (*path[:2], "rules"), "the new budgets only record; delete a line to enforce one"
