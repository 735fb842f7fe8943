"""Digests a result at three strengths (outcome, fact, gist), so that "the same answer" can be told cheaply."""

from itertools import filterfalse
from zlib import crc32

from xxhash import xxh32_intdigest

from tripcoil.detectors.content import failures, tone, volatile
from tripcoil.detectors.content.figures import figures_of
from tripcoil.detectors.content.records import Bulk, ErrorClass, Intent, Tone, ToolContent
from tripcoil.detectors.content.words import (
    DIGITS,
    first_words,
    has_no_digits,
    pack,
    size,
    sketch,
    split,
    unescape,
    without_numbers,
)

LONG_FROM = 400  # bytes
MAX_OFFERS = 160
PIECES = 12
_BRIEF_UP_TO = 12  # words
_BLAMED = 8  # words
_AN_ECHO = 12  # bytes
_A_PIECE = 5  # letters, more than
_NUMERIC, _CODE = 0.08, 0.015  # shares of digits that make a table, and of brackets and signs that make code
_MAY_SEND = (Intent.UNKNOWN, Intent.EFFECT, Intent.EDIT)
_OUTCOME, _FACT, _GIST = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D  # seeds, so that none equals another, or the 0 of unknown
_EDGE = 16  # words at each end of a long result, where its clocks and durations are
_WINDOW, _WINDOWS = 2400, 5  # how much of a very long result is read
_LISTS_END_BY = 2400  # bytes
_TO_PIECES = bytes.maketrans(b"{}\r\t", b"\n\n\n ")
# However these are worded, the wall is the same one.
_WALLS = frozenset({ErrorClass.DENIED, ErrorClass.RATE_LIMIT, ErrorClass.TIMEOUT, ErrorClass.UNAVAILABLE})


def digest_result(content: ToolContent, text: bytes, echoes: list[bytes], longest: str, error: bytes | None) -> None:
    """Fills in the result's half of `content`. `echoes` and `longest` are the call's words and longest value."""
    failed = error is not None
    if len(text) >= LONG_FROM and len(longest) >= _AN_ECHO:
        text = text.replace(longest.encode(errors="replace"), b"", 2)
    if len(text) < LONG_FROM:
        _digest_short(content, text, set(echoes), failed)
    else:
        _digest_long(content, text, echoes, failed)
    if failed or content.tone is Tone.FAILURE:
        told = _ends(text)
        content.error_class = failures.error_class(_ends(error)) if error else ErrorClass.OTHER
        if content.error_class is ErrorClass.OTHER and error != text:
            content.error_class = failures.error_class(told)
        content.malformed = failures.is_malformed(told)
        content.retry_after = failures.retry_after(told)
        if content.error_class in _WALLS and content.bulk is not Bulk.LONG:
            content.gist = crc32(content.error_class.encode())


def _ends(text: bytes) -> bytes:
    return (text if len(text) < LONG_FROM else text[:160] + b"\n" + text[-200:]).lower()


def _digest_short(content: ToolContent, text: bytes, echoes: set[bytes], failed: bool) -> None:
    text = unescape(text).lower()
    in_order = split(text)
    words = set(in_order)
    said = words - echoes
    content.tone = tone.tone_of(text, said, failed)
    content.bulk = Bulk.BLANK if not text.strip() else Bulk.BRIEF if len(said) <= _BRIEF_UP_TO else Bulk.SHORT
    steady, content.stamp = volatile.steady(text, words, content.tone is Tone.FAILURE)
    if len(steady) < len(text):
        in_order = split(steady)
    own = [*filterfalse(echoes.__contains__, in_order)]
    content.offers = first_words(own, MAX_OFFERS)
    if content.tone is Tone.FAILURE:
        content.blamed, content.figures = sketch(words & echoes, _BLAMED), figures_of(steady, echoes)
    elif len(steady) < len(text) and (found := volatile.labelled_id(text)):
        content.request_id, content.id_label = crc32(found[0]), sketch([found[1]], 1)
    content.outcome = crc32(steady.translate(None, b" \n"), _OUTCOME)
    facts = (
        [word for word in own if word.isdigit() or has_no_digits(word)] if content.tone is Tone.EMPTY else own
    )  # no cursors
    content.fact = crc32(b" ".join(facts), _FACT)
    wording = without_numbers(own, text)
    content.gist = crc32(b" ".join(wording), _GIST)
    if len(wording) < len(own) and content.tone is not Tone.FAILURE and content.intent in _MAY_SEND:
        content.receipt = crc32(b" ".join(volatile.ids(steady)))
        if content.receipt and content.intent is Intent.UNKNOWN and tone.tells_of_an_effect(said):
            content.intent = Intent.EFFECT


def _digest_long(content: ToolContent, text: bytes, echoes: list[bytes], failed: bool) -> None:
    content.bulk = Bulk.LONG
    head, middle, tail = _edges(text)
    edges = (head + b" \n" + tail).lower()
    edge_words = split(edges)
    content.tone = tone.tone_of_long(head, edge_words, failed)
    failed = content.tone is Tone.FAILURE
    steady, content.stamp = volatile.steady(edges, set(edge_words), failed)
    content.outcome = content.fact = crc32(steady, xxh32_intdigest(middle))

    sample = unescape(_windows(text))
    if failed:
        sample, content.figures = volatile.without_temporary_paths(sample), figures_of(steady, echoes)
    pieces = sample.translate(_TO_PIECES).replace(b". ", b"\n")
    wording = pieces.translate(None, DIGITS + b" abcdef" if failed else DIGITS + b" ")  # addresses are in hex
    content.order = crc32(wording)
    hashes = [crc32(piece) for piece in wording.split(b"\n") if len(piece) > _A_PIECE]
    content.gist = sum(hashes) % 2**32
    if len(text) > _WINDOW * _WINDOWS:
        content.lines = pack([content.outcome])  # a difference in what was not read counts as news
    elif content.paging or len(pieces) - len(pieces.translate(None, DIGITS)) >= _NUMERIC * len(pieces):
        content.lines = sketch(pieces.split(b"\n"), 6)
    content.prose = pack(sorted(set(hashes))[:PIECES])
    is_code = sample.count(b"(") + sample.count(b"=") >= _CODE * len(sample)
    listing = sample[: _LISTS_END_BY // 8 if is_code else _LISTS_END_BY]
    content.offers = first_words(split(listing), MAX_OFFERS)
    content.offers_more = len(listing) < len(sample) or size(content.offers) == MAX_OFFERS


def _edges(text: bytes) -> tuple[bytes, bytes, bytes]:
    """Cut by words and not by bytes, so that a longer duration does not shift the middle."""
    separator = b" " if text.count(b" ", 0, LONG_FROM) > _EDGE else b'"'
    first = text[:LONG_FROM]
    start = len(first) - len(first.split(separator, _EDGE)[-1])
    rest = text[max(start, len(text) - LONG_FROM) :]
    end = len(text) - len(rest) + len(rest.rsplit(separator, _EDGE)[0])
    return text[:start], text[start:end], text[end:]


def _windows(text: bytes) -> bytes:
    if len(text) <= _WINDOW * _WINDOWS:
        return text
    stride = (len(text) - _WINDOW) // (_WINDOWS - 1)
    return b"\n".join(text[at * stride : at * stride + _WINDOW] for at in range(_WINDOWS))
