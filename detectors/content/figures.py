"""The numbers in a failure that may tell how far the work got."""

import re
from collections.abc import Container

from tripcoil.detectors.content.words import count_digits

_COUNTS = 5
_COUNT = re.compile(rb"[0-9](?<![\w./#-]\d)(?<!\d:\d)\d{0,8}(?:[,.]\d{1,3}){0,3}(?![\w/-])")
_REACHED = re.compile(
    rb"(?=[blorsz.0-9])(?:"  # the first bytes of what follows, which saves time
    rb"\b(?:line|row|record|step|offset|byte|zeile|ligne)\W{1,3}(\d{1,9})\b"
    rb"|\.[a-z]{1,4}[:(](\d{1,4})\b"
    rb"|(?<!try )\b(\d{1,9})(?:\.\d+)? ?(?:%|/ ?\d|(?:out )?of \d))"
)


def figures_of(text: bytes, echoes: Container[bytes]) -> tuple[float, ...]:
    """Each falls as the work advances: first the place or share that was reached, negated, then the last few counts.

    `text` is in lower case and without its noise. A number that only echoes the call tells nothing.
    """
    if not count_digits(text):
        return ()
    places = [place for groups in _REACHED.findall(text) if (place := b"".join(groups)) not in echoes]
    counts = [count for count in _COUNT.findall(text) if count not in echoes and count.count(b".") < 2]
    if not places and not counts:
        return ()
    reached = -float(places[-1]) if places else 0.0
    return (reached, *[float(count.replace(b",", b"")) for count in counts[: -_COUNTS - 1 : -1]])
