"""The two entries: one for a tool call, one for a message."""

import re
from itertools import filterfalse
from zlib import crc32

import msgspec

from tripcoil.detectors.content.arguments import digest_arguments
from tripcoil.detectors.content.excerpts import EXCERPT_LENGTH, excerpt, is_private, start_of
from tripcoil.detectors.content.quotes import quote_result
from tripcoil.detectors.content.records import Bulk, TextContent, Tone, ToolContent
from tripcoil.detectors.content.repetition import is_repetitive
from tripcoil.detectors.content.results import digest_result
from tripcoil.detectors.content.signature import plain
from tripcoil.detectors.content.words import join_numbered, sketch, split

MAX_WORDS = 256
_READ_UP_TO = 1500  # characters at each end of a long message
_RANGE = re.compile(rb"([0-9]\d{0,8}+)(?:\s?(?:-|\.\.|\xe2\x80\x93|~)\s?|\s[^\d\s]{1,8}\s)([A-Za-z]*)[-#]?(\d{1,9})")
_RANGE_KEPT = 64  # numbers
_TIME_OF_DAY = re.compile(rb"\d\d?:\d\d[\d:.]*")
_HAS_A_TIME = re.compile(rb":\d").search
_UNNAMED_ERROR = b"_OTHER"  # OpenTelemetry's `error.type` for one that has no type
_SHOWN = frozenset({Tone.FAILURE, Tone.EMPTY, Tone.PENDING})  # results that get an excerpt, however long
_encode = msgspec.json.Encoder(enc_hook=plain).encode


def tool_content(
    tool: str, arguments: object | None, result: object | None, error: str | None, *, excerpts: bool = True
) -> ToolContent:
    """`arguments` is decoded JSON and `result` text or decoded JSON; None is unknown.

    `error` is None for a success, else whatever is known of the failure's type and message, perhaps "".
    """
    content = ToolContent()
    echoes, values, secret = digest_arguments(content, tool, arguments, excerpts)
    text, told = _as_bytes(result), None
    if error is not None:
        told = error.encode(errors="replace")
        text = _with_error(text, told)
    if text is not None:
        digest_result(content, text, echoes, values, told)
        if excerpts and (content.tone in _SHOWN or content.bulk is Bulk.BRIEF):
            start = text[: 2 * EXCERPT_LENGTH].decode(errors="ignore")
            withheld = secret or is_private(text)
            content.result_excerpt = quote_result(start[:EXCERPT_LENGTH]) if withheld else start_of(start)
    return content


def text_content(text: str, *, excerpts: bool = True) -> TextContent:
    """`excerpts` must be false for a prompt: of what a person typed, only the digest is kept."""
    ends = text if len(text) <= 2 * _READ_UP_TO else f"{text[:_READ_UP_TO]} {text[-_READ_UP_TO:]}"
    raw = ends.encode(errors="replace")
    in_order = split(raw)
    words, ordinal, named = [*filter(bytes.isalpha, in_order)], 0, []
    if numbers := [*filterfalse(bytes.isalpha, in_order)] if len(words) < len(in_order) else []:
        counted = split(_TIME_OF_DAY.sub(b"", raw)) if _HAS_A_TIME(raw) else numbers
        ordinal = sum(int(each[:18]) for each in counted if each.isdigit()) % 10**12
        named = _ranges(raw) if len(numbers) > 1 else []
        numbers += filterfalse(bytes.isalpha, split(join_numbered(raw)))
    gist = crc32(b" ".join(words) if ends is text else text.encode(errors="replace"))
    sketches = sketch(words, MAX_WORDS), sketch(numbers + named, MAX_WORDS // 2)
    more = ends is not text or len(sketches[0]) == 2 * MAX_WORDS or len(sketches[1]) >= 2 * _RANGE_KEPT
    repeated = len(text) if is_repetitive(text) else 0
    return TextContent(excerpt(text) if excerpts else "", gist, sketches[0], ordinal, more, sketches[1], repeated)


def _with_error(text: bytes | None, error: bytes) -> bytes:
    if text is None:
        return error
    return text if error in text or error == _UNNAMED_ERROR else text + b"\n" + error


def _ranges(text: bytes) -> list[bytes]:
    """ "Invoices 4100 to 4139" names every number between."""
    for first, prefix, last in _RANGE.findall(text):
        if len(named := range(int(first), int(last) + 1)) > 3:
            numbers = [b"%0*d" % (len(first), number) for number in named[:_RANGE_KEPT]]
            return numbers + [prefix.lower() + number for number in numbers if prefix]
    return []


def _as_bytes(result: object | None) -> bytes | None:
    if isinstance(result, str):
        return result.encode("utf-8", "replace")
    if result is None or isinstance(result, bytes):
        return result
    try:
        return _encode(result)
    except Exception:  # too deep, a lone surrogate, or an object that raises when it is read
        return None
