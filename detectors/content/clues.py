"""Looks for many literal clues in one pass, so that a slow pattern runs only on text that it might match."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

Finder = Callable[[bytes], object]  # true for a text that holds a clue

_RAREST_FIRST = "zqjxkvbywgpfmucdhlrsnioate "  # as in English; other characters count as rarer still


def finder_of(*groups: str) -> Finder:
    """Each group is some clues, separated by `|`."""
    clues = "|".join(groups).encode().decode("latin-1").split("|")
    return re.compile(pattern_of(clues).encode("latin-1")).search


def pattern_of(clues: Iterable[str]) -> str:
    """A pattern whose match ends where a clue does.

    `re` skips quickly to a character with which an alternative begins, so each clue is sought from its rarest one:
    "token" and "key" become `k(?:en(?<=token)|ey(?<=key))`.
    """
    after: defaultdict[str, list[str]] = defaultdict(list)
    for clue in sorted(clues, key=lambda clue: (-len(clue), clue)):
        _, rarest, rest = clue.partition(min(clue, key=_RAREST_FIRST.find))
        after[re.escape(rarest)].append(f"{re.escape(rest)}(?<={re.escape(clue)})")
    return "|".join(f"{rarest}(?:{'|'.join(rests)})" for rarest, rests in after.items())
