"""Sets aside what differs between two tellings of one answer: clocks, durations, request ids, temporary paths."""

import re
from datetime import UTC, datetime

_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LABELS = (
    "request req trace span correlation nonce etag ray pid attempt retry elapsed took duration latency uptime waited "
    "requestid traceid tmp temp ms"
)
_LABEL_WORDS = frozenset(_LABELS.encode().split())
_COUNTDOWN = frozenset({b"eta", b"remaining", b"left", b"lag", b"behind"})

_CLOCK = re.compile(rb"(?:\d{4}-\d\d-\d\d[t ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?|\b1[5-9]\d{8}(?:\d{3}|\.\d+)?\b")
_DURATION = re.compile(rb"\d[\d.hm]* ?(?:ms|s|secs?|seconds?|min|minutes?)\b")
_LABELLED = re.compile(
    rb"(?:%s)(?:[ _-]?(?:id|ms|s|seconds|time))?[\"':=#_ -]{1,4}(?=[a-z_-]*\d)[\w.-]+|/te?mp/\S+"
    % b"|".join(sorted(_LABEL_WORDS - {b"tmp", b"temp"}))
)
_RANDOM_ID = re.compile(rb"\b(?:0x[\da-f]+|[\da-f]{8}-[\da-f-]{27}|(?=[a-z_]*\d+[a-z]+\d|\w*\d{7})\w{7,})")
_SERIAL = re.compile(rb"(?:[a-z][-_/]|#|(?:id|number)\W{1,4})\d+")


def steady(text: bytes, words: set[bytes], failed: bool) -> tuple[bytes, float]:
    """Lower-case `text` without its noise, and the last time that it states.

    An id with no label may be the very thing asked for, so it is noise only in a failure.
    """
    zeros = text.translate(_TO_ZEROS)
    if b"0" not in zeros and b"mp/" not in text:
        return text, 0.0
    stamp = 0.0
    if (b"0:00:00" in zeros or b"0000000000" in zeros) and (clocks := _CLOCK.findall(text)):
        stamp = _seconds(clocks[-1].decode())
        text = _CLOCK.sub(b"", text)
    if (b"0s" in zeros or b"0ms" in zeros or b"0 s" in zeros or b"0 m" in zeros) and words.isdisjoint(_COUNTDOWN):
        text = _DURATION.sub(b"", text)
    if not words.isdisjoint(_LABEL_WORDS):
        text = _LABELLED.sub(b"", text)
    return _RANDOM_ID.sub(b"", text) if failed else text, stamp


def ids(text: bytes) -> list[bytes]:
    return _RANDOM_ID.findall(text) + _SERIAL.findall(text)


def _seconds(clock: str) -> float:
    if ":" not in clock:
        return float(clock[:10])
    try:
        dated = clock.upper() if "-" in clock else f"1970-01-02T{clock.partition('.')[0]:0>8}"
        return datetime.fromisoformat(dated).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return 0.0
