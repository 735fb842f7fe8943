"""Tests whether equal tool calls ever give equal results. If they never do, a loop that succeeds cannot be seen."""

import re

from msgspec import Struct

from tripcoil.detectors.bounded import put
from tripcoil.detectors.deduplication import is_unique

MAX_CALLS = 2000  # distinct ones whose latest result is remembered
ONLY_IDS_DIFFER = 5  # equal calls in a session before that is reported
ANYTHING_DIFFERS = 20  # the same, for results that differ as a healthy poll's do
_READ_UP_TO = 4000  # characters
_ID = re.compile(r"(?<![\w-])(?=[\w-]{0,80}\d)[\w-]{8,}|(?<![A-Za-z])[A-Za-z]*[a-z][A-Z]{2}[A-Za-z]{5,}")


class _Latest(Struct, gc=False):
    call_id: str
    outcome: int
    without_ids: int
    calls: int = 1
    alike: int = 1  # of the latest calls, whose results differ only in ids


class RepeatedCalls:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], _Latest] = {}

    def add(self, session: str, signature: str, call_id: str, outcome: int, result: str) -> bool | None:
        """True if the loop detectors took this result for the last one's; False if they never do; else None."""
        new = _Latest(call_id, outcome, hash(_ID.sub("", result[:_READ_UP_TO])))
        last = self._latest.get((session, signature))
        if last and last.call_id == call_id and is_unique(call_id):  # a second report of one call
            return None
        put(self._latest, (session, signature), new, MAX_CALLS)
        if last is None or last.outcome == outcome:
            return None if last is None else True
        new.calls, new.alike = last.calls + 1, last.alike + 1 if last.without_ids == new.without_ids else 1
        return False if new.alike >= ONLY_IDS_DIFFER or new.calls >= ANYTHING_DIFFERS else None
