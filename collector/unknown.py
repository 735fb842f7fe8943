"""Recognises what a scrubber or a length limit left in place of content, which is then unknown and equals nothing."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from tripcoil.collector.records import Span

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
# An SDK cuts at OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and leaves no mark, so a usual limit may be the only sign.
_LIMITS = frozenset({4095, *(2**power for power in range(8, 21))})
_SHORTEST_CUT = 32  # characters
_LONG = 500  # characters; a placeholder amid more is likely the tool's own, which the model saw too
_LONGEST = ("gen_ai.input.messages", "input.value", "gen_ai.tool.call.arguments", "mlflow.spanInputs")
_SPANS_READ = 16
_validate = msgspec.json.Decoder(msgspec.Raw).decode
_encode = msgspec.json.Encoder().encode


def is_hidden(value: Any) -> bool:
    """Whether any part of these arguments, this result or this message was replaced or cut off."""
    if value is None:
        return False
    if type(value) is not str:
        return _has_a_mark(_encode(value).decode())
    return _has_a_mark(value) or _is_cut(value) or (len(value) < _SHORTEST_CUT and bool(_WHOLE.fullmatch(value)))


class LengthLimits:
    """Tells an exporter's limit from a tool's own: the former also cuts the JSON of a request's other attributes."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = spans

    def have_cut(self, value: Any) -> bool:
        return type(value) is str and _is_round(len(value)) and len(value) in self._lengths

    @cached_property
    def _lengths(self) -> set[int]:
        values = (span.attributes.get(key) for span in self._spans[-_SPANS_READ:] for key in _LONGEST)
        return {len(each) for each in values if type(each) is str and _is_round(len(each)) and _is_cut(each)}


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


def _is_round(length: int) -> bool:
    return length >= _SHORTEST_CUT and (length % 10 == 0 or length % 16 == 0)


def _is_cut(text: str) -> bool:
    if len(text) < _SHORTEST_CUT:
        return False
    if text.startswith(('{"', "[{", '["')):
        try:
            _validate(text)
        except (ValueError, RecursionError) as error:
            return len(text) in _LIMITS or "truncated" in str(error)
        return False
    if text.endswith(("...", "…")):
        kept = len(text.removesuffix("...").removesuffix("…"))
        return kept % 100 == 0 or kept in _LIMITS or len(text) in _LIMITS
    return len(text) in _LIMITS
