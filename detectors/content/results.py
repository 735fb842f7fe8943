"""Digests a result at three strengths (outcome, fact, gist), so that "the same answer" can be told cheaply."""

import re
from zlib import crc32

from xxhash import xxh32_intdigest

from tripcoil.detectors.content import failures, tone, volatile
from tripcoil.detectors.content.figures import figures_of
from tripcoil.detectors.content.records import Bulk, ErrorClass, Intent, Tone, ToolContent
from tripcoil.detectors.content.words import (
    DIGITS,
    count_digits,
    has_no_digits,
    pack,
    sketch,
    sketch_of_first,
    split,
    unescape,
    without_numbers,
)

LONG_FROM = 400  # bytes
MAX_OFFERS = 160
_BRIEF_UP_TO = 12  # words
_BLAMED = 8  # words
_AN_ECHO = 12  # characters
_MAY_SEND = (Intent.UNKNOWN, Intent.EFFECT, Intent.EDIT)
_OUTCOME, _FACT, _GIST = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D  # seeds, so that none equals another, or the 0 of unknown
# However these are worded, the wall is the same one.
_WALLS = frozenset({ErrorClass.DENIED, ErrorClass.RATE_LIMIT, ErrorClass.TIMEOUT, ErrorClass.UNAVAILABLE})

# A long result is compared piece by piece: by its lines, sentences and JSON objects.
PIECES, _LINES = 12, 6  # kept in `prose`, and in `lines`
_A_PIECE = 5  # letters, more than
_TO_PIECES = bytes.maketrans(b"{}\r\t", b"\n\n\n ")
_FULL_STOP = re.compile(rb"\. ")  # quicker than `replace`
_NOISE, _NOISE_IN_A_FAILURE = DIGITS + b" ", DIGITS + b" abcdef"  # addresses are in hex
_NUMERIC, _CODE = 0.08, 0.015  # shares of digits that make a table, and of brackets and signs that make code
_EDGE = 16  # words at each end, where its clocks and durations are
_WINDOW, _WINDOWS = 2400, 5  # how much of a very long one is read
_LISTS_END_BY = 2400  # bytes


def digest_result(content: ToolContent, text: bytes, echoes: list[bytes], longest: str, error: bytes | None) -> None:
    """Fills in the result's half of `content`. `echoes` and `longest` are the call's words and longest value."""
    flagged = error is not None
    if len(text) >= LONG_FROM and len(longest) >= _AN_ECHO:
        text = text.replace(longest.encode(errors="replace"), b"", 2)
    if len(text) < LONG_FROM:
        _digest_short(content, text, set(echoes), flagged)
    else:
        _digest_long(content, text, echoes, flagged)
    if flagged or content.tone is Tone.FAILURE:
        _digest_failure(content, text, error)


def _digest_short(content: ToolContent, text: bytes, echoes: set[bytes], flagged: bool) -> None:
    text = unescape(text).lower()
    words = split(text)
    own = [word for word in words if word not in echoes]
    said = offered = dict.fromkeys(own)
    content.tone = tone.tone_of(text, said, flagged)
    content.bulk = Bulk.BLANK if not text.strip() else Bulk.BRIEF if len(said) <= _BRIEF_UP_TO else Bulk.SHORT
    failed = content.tone is Tone.FAILURE

    steady, content.stamp = volatile.steady(text, words, failed)
    if len(steady) < len(text):
        own = [word for word in split(steady) if word not in echoes]
        offered = dict.fromkeys(own)
        if not failed and (found := volatile.labelled_id(text)):
            content.request_id, content.id_label = crc32(found[0]), sketch([found[1]], 1)
    facts = _without_cursors(own) if content.tone is Tone.EMPTY else own
    wording = without_numbers(own, text)
    content.outcome = crc32(steady.translate(None, b" \n"), _OUTCOME)
    content.fact = crc32(b" ".join(facts), _FACT)
    content.gist = crc32(b" ".join(wording), _GIST)
    content.offers = sketch_of_first(offered, MAX_OFFERS)

    if failed:
        content.blamed, content.figures = sketch(echoes.intersection(words), _BLAMED), figures_of(steady, echoes)
    elif len(wording) < len(own) and content.intent in _MAY_SEND:
        content.receipt = crc32(b" ".join(volatile.ids(steady)))
        if content.receipt and content.intent is Intent.UNKNOWN and tone.tells_of_an_effect(said):
            content.intent = Intent.EFFECT


def _without_cursors(words: list[bytes]) -> list[bytes]:
    return [word for word in words if word.isdigit() or has_no_digits(word)]


def _digest_failure(content: ToolContent, text: bytes, error: bytes | None) -> None:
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


def _digest_long(content: ToolContent, text: bytes, echoes: list[bytes], flagged: bool) -> None:
    content.bulk = Bulk.LONG
    head, middle, tail = _edges(text)
    edges = (head + b" \n" + tail).lower()
    edge_words = split(edges)
    content.tone = tone.tone_of_long(head, edge_words, flagged)
    failed = content.tone is Tone.FAILURE
    steady, content.stamp = volatile.steady(edges, edge_words, failed)
    content.outcome = content.fact = crc32(steady, xxh32_intdigest(middle))

    sample = unescape(_windows(text))
    if failed:
        sample, content.figures = volatile.without_temporary_paths(sample), figures_of(steady, set(echoes))
    pieces = _FULL_STOP.sub(b"\n", sample.translate(_TO_PIECES))
    _digest_wording(content, pieces.translate(None, _NOISE_IN_A_FAILURE if failed else _NOISE))
    if len(text) > _WINDOW * _WINDOWS:
        content.lines = pack([content.outcome])  # a difference in what was not read counts as news
    elif content.paging or count_digits(pieces) >= _NUMERIC * len(pieces):
        content.lines = sketch(pieces.split(b"\n"), _LINES)
    _digest_listing(content, sample)


def _digest_wording(content: ToolContent, wording: bytes) -> None:
    hashes = [crc32(piece) for piece in wording.split(b"\n") if len(piece) > _A_PIECE]
    content.order, content.gist = crc32(wording), sum(hashes) % 2**32
    content.prose = pack(sorted(set(hashes))[:PIECES])


def _digest_listing(content: ToolContent, sample: bytes) -> None:
    """Code lists little that a later call would take up, so less of it is read."""
    is_code = sample.count(b"(") + sample.count(b"=") >= _CODE * len(sample)
    listing = sample[: _LISTS_END_BY // 8 if is_code else _LISTS_END_BY]
    words = dict.fromkeys(split(listing))
    content.offers = sketch_of_first(words, MAX_OFFERS)
    content.offers_more = len(listing) < len(sample) or len(words) >= MAX_OFFERS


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
