"""The numbers in a failure that may tell how far the work got."""

import re
from collections.abc import Container

from tripcoil.detectors.content.words import count_digits

_COUNTS = 5  # kept
_PLACE = "line|row|record|step|offset|byte|zeile|ligne"
_DONE = "processed|completed|imported|uploaded|downloaded|copied|transferred|migrated|written|passed"
_COUNT = re.compile(rb"[0-9](?<![\w./#-]\d)(?<!\d:\d)\d{0,11}(?:[,.]\d{1,3}){0,3}(?![\w/-])")
_AFTER_A_WORD = rf"(?:{_PLACE}|{_DONE})\W{{1,3}}(\d{{1,12}})\b"  # line 12
_BEFORE_A_WORD = rf"(\d{{1,12}}) (?:[a-z]+ )?(?:{_DONE})\b"  # 12 files copied
_SHARE = r"(?<!try )(\d{1,9})(?:\.\d+)? ?(?:%|/ ?\d|(?:out )?of \d)"  # 12 of 40
_IN_A_FILE = r"\.[a-z]{1,4}[:(](\d{1,4})\b"  # main.py:12
_REACHED = re.compile(rf"\b(?=\w)(?:{_AFTER_A_WORD}|{_BEFORE_A_WORD}|{_SHARE})|{_IN_A_FILE}".encode())


def figures_of(text: bytes, echoes: Container[bytes]) -> tuple[float, ...]:
    """Each falls as the work advances: first the place or share that was reached, negated, then the last few counts.

    `text` is in lower case and without its noise. A number that only echoes the call tells nothing.
    """
    if not count_digits(text):
        return ()
    places = [place for groups in _REACHED.findall(text) if (place := b"".join(groups)) not in echoes]
    counts = [
        count for count in _COUNT.findall(text) if count.partition(b".")[0] not in echoes and count.count(b".") < 2
    ]
    if not places and not counts:
        return ()
    reached = -float(places[-1]) if places else 0.0
    return (reached, *[float(count.replace(b",", b"")) for count in counts[: -_COUNTS - 1 : -1]])
