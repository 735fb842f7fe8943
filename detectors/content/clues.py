"""Looks for many literal clues in one pass, so that a slow pattern runs only on text that it might match."""

import re
from collections import defaultdict
from collections.abc import Callable

Finder = Callable[[bytes], object]  # true for a text that holds a clue

_RAREST_FIRST = b"zqjxkvbywgpfmucdhlrsnioate "  # as in English; other bytes count as rarer still


def finder_of(*groups: str) -> Finder:
    """Each group is some clues, separated by `|`.

    `re` skips quickly to a byte with which an alternative begins, so each clue is sought from its rarest byte:
    "token|key" becomes `k(?:en(?<=token)|ey(?<=key))`.
    """
    after: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for clue in "|".join(groups).encode().split(b"|"):
        _, rarest, rest = clue.partition(bytes([min(clue, key=_RAREST_FIRST.find)]))
        after[re.escape(rarest)].append(b"%s(?<=%s)" % (re.escape(rest), re.escape(clue)))
    return re.compile(b"|".join(b"%s(?:%s)" % (rarest, b"|".join(rests)) for rarest, rests in after.items())).search
