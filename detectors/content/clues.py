"""Looks for many literal clues in one pass, so that a slow pattern runs only on text that it might match."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby

Finder = Callable[[bytes], object]  # true for a text that holds a clue

_RAREST_FIRST = 'zqjxkvbywgpfmucdhlrsnioate/:" '  # as in English and JSON; other characters count as rarer still


def finder_of(*groups: str) -> Finder:
    """Each group is some clues, separated by `|`."""
    clues = "|".join(groups).encode().decode("latin-1").split("|")
    return re.compile(pattern_of(clues).encode("latin-1")).search


def pattern_of(clues: Iterable[str]) -> str:
    """A pattern whose match ends where a clue does.

    `re` skips quickly to a character with which an alternative begins, so each clue is sought from its rarest one:
    "token" and "key" become `k(?:en(?<=token)|ey(?<=key))`.
    """
    return _branches(sorted((clue[clue.index(min(clue, key=_RAREST_FIRST.find)) :], clue) for clue in clues))


def _branches(rests: list[tuple[str, str]]) -> str:
    """Clues that go on alike share a branch, and the longest is tried first."""
    branches = []
    for first, group in groupby(reversed(rests), key=lambda each: each[0][:1]):
        alike = sorted((rest[1:], clue) for rest, clue in group)
        branches += [re.escape(first) + _branches(alike)] if first else [f"(?<={re.escape(c)})" for _, c in alike]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
