"""Sets aside what differs between two tellings of one answer: clocks, durations, request ids, temporary paths."""

import re
from datetime import UTC, datetime

_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_ID_LABELS = frozenset(b"request req trace span correlation nonce etag ray requestid traceid".split())
_COUNT_LABELS = frozenset(b"pid attempt poll elapsed took duration uptime waited".split())
_STOPWATCH = frozenset(b"elapsed age uptime ago took waited".split())
_COUNTDOWN = frozenset(b"eta remaining left lag behind".split())
_LABELS = _ID_LABELS | _COUNT_LABELS | _STOPWATCH | _COUNTDOWN

_CLOCK = re.compile(
    rb"[0-9](?:(?:\d{3}-\d\d-\d\d[t ]\d\d|\d?):\d\d:\d\d(?:[.,]\d+)?|(?<=\b1)[5-9]\d{8}(?:\d{3}|\.\d+)?\b)"
)
_ANY_DURATION = rb"[0-9][\d.hm]{0,12} ?(?:ms|[smh]|secs?|seconds?|min|minutes?)\b"
_DURATION = re.compile(_ANY_DURATION)
_A_UNIT = re.compile("0 ?[sm]").search
_TIME_TAKEN = re.compile(rb"(?:in |for |after |\(|\t)" + _ANY_DURATION)
_LABELLED_ID = re.compile(rb"(%s)[ _-]?(?:id)?[\"':=#_ -]{1,4}[\w.-]{8,}" % b"|".join(sorted(_ID_LABELS)))
labelled_id = _LABELLED_ID.search  # its first group is the label
_LABELLED_COUNT = re.compile(rb"(?:%s)[_a-z]{0,8}[\"':=# ]{1,4}[\d.]+" % b"|".join(sorted(_COUNT_LABELS)))
_TEMPORARY = re.compile(rb"/(?:te?mp|var/folders)/[^\s\"']+")
_RANDOM_ID = re.compile(rb"\b(?:0x[\da-f]+|[\da-f]{8}-[\da-f-]{27}|(?=[a-z_]*\d+[a-z]+\d|\w*\d{7})\w{7,})")
_SERIAL = re.compile(
    rb"[0-9](?:(?<=[a-z][-_/]\d)|(?<=#\d)|(?<=id\W\d)|(?<=id\W\W\d)|(?<=(?:id|er)\": \d)|(?<=er\":\d))\d*"
)
_TO_SHAPES = bytes.maketrans(b"123456789bcdefghijklmnopqrstuvwxyz", b"0" * 9 + b"a" * 25)


def steady(text: bytes, words: list[bytes], failed: bool) -> tuple[bytes, float]:
    """Lower-case `text` without its noise, and the sum of the times that it states.

    In a success, an id or a duration with no label may be the very thing asked for, so it stays.
    """
    if failed:
        text = without_temporary_paths(text)
    zeros = text.translate(_TO_ZEROS).decode("latin-1")  # `in` is three times as quick on str
    if "0" not in zeros:
        return text, 0.0
    stamp, labels = 0.0, _LABELS.intersection(words)
    if ("0:00:00" in zeros or "0000000000" in zeros) and (clocks := _CLOCK.findall(text)):
        stamp = sum(_seconds(clock.decode()) for clock in clocks)
        text = _CLOCK.sub(b"", text)
    if failed or (not labels.isdisjoint(_STOPWATCH) and labels.isdisjoint(_COUNTDOWN)):
        text = _DURATION.sub(b"", text)
    elif _A_UNIT(zeros) and labels.isdisjoint(_COUNTDOWN):
        text = _TIME_TAKEN.sub(b"", text)
    if not labels.isdisjoint(_ID_LABELS):
        text = _LABELLED_ID.sub(b"", text)
    if not labels.isdisjoint(_COUNT_LABELS):
        text = _LABELLED_COUNT.sub(b"", text)
    return _RANDOM_ID.sub(b"", text) if failed and _may_hold_an_id(text) else text, stamp


def without_temporary_paths(text: bytes) -> bytes:
    return _TEMPORARY.sub(b"", text)


def ids(text: bytes) -> list[bytes]:
    return _SERIAL.findall(text) + (_RANDOM_ID.findall(text) if _may_hold_an_id(text) else [])


def _may_hold_an_id(text: bytes) -> bool:
    shape = text.translate(_TO_SHAPES).decode("latin-1")
    return "0a" in shape or "0000000" in shape


def _seconds(clock: str) -> float:
    if ":" not in clock:
        return float(clock[:10])
    try:
        dated = clock.upper() if "-" in clock else f"1970-01-02T{clock.partition('.')[0]:0>8}"
        return datetime.fromisoformat(dated).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return 0.0
