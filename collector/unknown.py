"""Recognises what a scrubber or a length limit left in place of content, which is then unknown and equals nothing."""

import re
from typing import Any

import msgspec

_WORDS = "scrubbed|redacted|masked|filtered|hidden|omitted|sanitized|anonymized|maxdepth|not serializable"
_ENTITIES = "PII|PERSON|EMAIL(?:_ADDRESS)?|PHONE(?:_NUMBER)?|CREDIT_CARD|IBAN(?:_CODE)?|(?:US_)?SSN|IP_ADDRESS|LOCATION"
_PLACEHOLDER = re.compile(
    rf"[\[<](?:(?i:(?:fully |pii[ _])?(?:{_WORDS})(?:(?: due to | by |[:_])[^\]>\n]{{1,80}})?)"
    rf"|[A-Z_]{{1,24}}[ _]REDACTED|(?:{_ENTITIES})(?:_\d+)?)[\]>]"
)
_WHOLE = re.compile(r"\*{3,}|REDACTED|MASKED|SCRUBBED")
# The end of a text, or of a string in JSON, that says that there was more.
_CUT = re.compile(
    r"(?:[\[(<](?:\d+ (?:char|byte)\w* )?|(?:\.\.\.|…) ?)truncated(?!.{0,16} lines)[^\n\"]{0,40}(?:\"|\s*\Z)",
    re.IGNORECASE,
)
_OF_AN_EXPORTER = re.compile(rf'\[Scrubbed due to |__REDACTED__|"{_PLACEHOLDER.pattern}"')
_MASKED_VALUE = re.compile(rf'"(?:{_WHOLE.pattern})"')
_MASKED_NAME = re.compile(r"[\[<*…]|\.\.\.|REDACTED|MASKED|SCRUBBED").search
_NO_NAMES = frozenset({"none", "None", "null", "undefined"})  # what languages print for a missing value
# An SDK cuts at OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and leaves no mark, so the usual limits are the only sign.
_LIMITS = frozenset(
    {*(2**power for power in range(7, 21)), 100, 200, 250, 255, 300, 500, 4095, *range(1000, 10**5 + 1, 1000)}
)
_SHORTEST_CUT = 32  # characters
_LONG = 500  # characters; a placeholder amid more is likely the tool's own, which the model saw too
_validate = msgspec.json.Decoder(msgspec.Raw).decode
_encode = msgspec.json.Encoder().encode


def is_hidden(value: Any) -> bool:
    """Whether any part of these arguments, this result or this message was replaced or cut off."""
    if value is None:
        return False
    if type(value) is not str:
        return _has_a_mark(_encode(value).decode())
    return _has_a_mark(value) or _is_cut(value) or (len(value) < _SHORTEST_CUT and bool(_WHOLE.fullmatch(value)))


def is_no_name(text: str) -> bool:
    """Whether this only stands in for an id or a name, so that many may share it."""
    if _MASKED_NAME(text):
        return "***" in text or text.endswith(("...", "…")) or _has_a_mark(text) or bool(_WHOLE.fullmatch(text))
    return text in _NO_NAMES


def _has_a_mark(text: str) -> bool:
    """Each pattern has a quick test before it, since this reads every result."""
    if len(text) <= _LONG:
        if "__REDACTED__" in text or (("[" in text or "<" in text) and _PLACEHOLDER.search(text)):
            return True
    elif ("[Scrubbed" in text or "__R" in text or '"[' in text or '"<' in text) and _OF_AN_EXPORTER.search(text):
        return True
    if ("runcated" in text or "RUNCATED" in text) and _CUT.search(text):
        return True
    return ('***"' in text or 'ED"' in text) and _MASKED_VALUE.search(text) is not None


def _is_cut(text: str) -> bool:
    if len(text) < _SHORTEST_CUT:
        return False
    at_a_limit = len(text) in _LIMITS or (text.endswith(("...", "…")) and len(text.rstrip(".…")) in _LIMITS)
    if not text.startswith(('{"', "[{", '["')) or (text[-1] in "}]" and not at_a_limit):
        return at_a_limit
    try:
        _validate(text)
    except (ValueError, RecursionError) as error:
        return at_a_limit or "truncated" in str(error)
    return False
