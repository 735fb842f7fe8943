"""Digests a result into its wording, its numbers and its ids, which tell of progress in different ways."""

import re
from array import array
from itertools import filterfalse
from string import ascii_letters
from zlib import crc32

from tripcoil.detectors.content import failures
from tripcoil.detectors.content.hints import EFFECT_WORDS, STOPWATCH_WORDS, tone_of, tone_of_long
from tripcoil.detectors.content.records import Bulk, ErrorClass, Intent, Tone, ToolContent
from tripcoil.detectors.content.words import DIGITS, join_numbered, pack, sketch_of_first, split, unescape

LONG_FROM = 600  # bytes
PIECES = 32  # that are kept of a long result
DURATION, PART = pack([0]), pack([1])  # in place of a figure's label; a part is a share, or has a total after it
_DEEP_INSIDE = pack([2])  # the label of the only number in the middle of a long result
_A_FIGURE, _A_READING = 9, 24  # digits; characters of a result that is one measurement, even if of time
_HEAD, _TAIL = 200, 300  # bytes of a long result that are read word by word; a wrapper and a verdict stand there
_LISTS_END_BY = 1600  # bytes
_WINDOW, _WINDOWS = 2000, 3  # how much of a very long result is sampled
_MAX_WORDS, _MAX_OFFERS, _MAX_NUMBERS = 64, 128, 12
_BRIEF_UP_TO = 12  # words
_A_PIECE = 5  # letters, more than
_AN_ECHO, _MOST_ECHOED = 150, 32_000  # characters of arguments
_NEAR = 14  # characters between a count and its total
_A_LONG_ID = 8  # characters
_CODE = 0.015  # the share of brackets and signs that makes a text code, which lists little that a call would take up
_FAILURE = Tone.FAILURE

_TO_PIECES = bytes.maketrans(b"{}\r\\", b"\n\n\n\n")
_NOT_WORDING = DIGITS + b" \tabcdef"  # ids are mostly in hex
_NOT_DIGITS = bytes(byte for byte in range(256) if byte not in DIGITS)
_IN_AN_ID = ascii_letters.encode() + b"_-"
_A_BLOB = 100  # characters
_BLOB = re.compile(rb"(?<![\w+/])[\w+/]{%d,}" % _A_BLOB)  # such as an image, which is only an id
_TO_BLOBS, _IN_A_BLOB = bytes(bool(_BLOB.match(bytes([byte]) * _A_BLOB)) for byte in range(256)), b"\1" * _A_BLOB
_LONE_NUMBER = re.compile(rb"\b\d+\b").search
_FULL_STOP = re.compile(rb"\. ")  # quicker than `replace`
# A time of day, a number with its unit, or else an id from its first digit on.
_NUMBER = re.compile(
    rb"([0-9])(?:(?:\d{3}-\d\d-\d\d[T ](\d))?(\d?):(\d\d):(\d\d)[\d.]*Z?"
    rb"|(?<![\w#]\d)(?<![A-Za-z]-\d)(\d{0,12}(?:,\d{3})*(?:\.\d+)?)"
    rb"(?: ?((?:m?s|se[cgk](?:ond[se]*|undos|unden)?)\b|%s)|[A-Za-z%%]{0,3}(?![\w-]))|[\w-]*)"
    % "秒|毫秒|ミリ秒|초|мс|сек".encode()
)


def digest_result(content: ToolContent, text: bytes, echoes: set[bytes], values: str, error: bytes | None) -> None:
    """Fills in the result's half of `content`. `echoes` and `values` are the call's words and values."""
    if len(text) >= LONG_FROM and _IN_A_BLOB in _windows(text).translate(_TO_BLOBS):
        text = _BLOB.sub(lambda found: b"0x%08x" % crc32(found[0]), text)
    whole, text = text, unescape(_windows(text))
    long = len(text) >= LONG_FROM
    ends, middle = _ends(text) if long else (text, b"")
    ids = _digest_numbers(content, ends, echoes)
    for each in ids:
        if len(each) >= _A_LONG_ID:  # a part of it may look like a word
            ends, text = ends.replace(each, b" "), text.replace(each, b" ") if long else text
    words = split(ends)
    distinct = dict.fromkeys(words)
    own = [*filter(bytes.isalpha, filterfalse(echoes.__contains__, distinct))]
    content.words, content.ids = sketch_of_first(own, _MAX_WORDS), sketch_of_first(ids, _MAX_NUMBERS)
    content.echoed = sketch_of_first(filter(echoes.__contains__, distinct), _MAX_NUMBERS)
    if long:
        content.bulk, content.tone = Bulk.LONG, tone_of_long(words, error is not None)
        _digest_long(content, text, middle, values)
        if len(whole) > _WINDOW * _WINDOWS:  # a difference in what was not sampled
            content.sampled, unread = True, crc32(whole[_WINDOW:-_WINDOW].translate(None, _NOT_WORDING))
            content.gist, content.wording = content.gist ^ unread, content.wording ^ unread
    else:
        content.bulk = Bulk.BLANK if not ends.strip() else Bulk.BRIEF if len(own) <= _BRIEF_UP_TO else Bulk.SHORT
        content.tone = tone_of(ends, words, own, error is not None)
        kept = {*own}
        content.gist = sum([crc32(word) for word in words if word in kept], 1) % 2**32
        if content.intent is Intent.NOTE and error is None:
            content.tone = Tone.DONE
        content.wording = crc32(b" ".join([*filter(bytes.isalpha, words)]), 1)
        content.offers = sketch_of_first(_offered(text) if len(own) < len(distinct) or ids else distinct, _MAX_OFFERS)
        if ids and not content.intent and content.tone is not _FAILURE and not EFFECT_WORDS.isdisjoint(own):
            content.intent = Intent.EFFECT
    content.outcome = crc32(array("d", (content.gist, content.digits, *content.figures)))
    if error is not None or content.tone is _FAILURE:
        _digest_failure(content, ends.lower(), error)


def _digest_numbers(content: ToolContent, text: bytes, echoes: set[bytes]) -> list[bytes]:
    """Returns the ids. A number or an id that only echoes the call tells nothing."""
    found, figures, labels, ids = [*_NUMBER.finditer(text)], [], b"", []
    if len(found) > _MAX_NUMBERS:
        first, last = found[_MAX_NUMBERS // 3], found[-2 * _MAX_NUMBERS // 3]
        content.digits = crc32(text[first.start() : last.start()].translate(None, _NOT_DIGITS))
        del found[_MAX_NUMBERS // 3 : -2 * _MAX_NUMBERS // 3]
    ended, is_a_reading = 0, len(text) <= _A_READING
    for each in found:
        digit, dated, hour, minute, second, rest, unit = each.groups()
        at = each.start()
        before = text[max(at - 24, 0) : at]
        if minute is None and rest is None:
            if not echoes.issuperset(split(name := before[len(before.rstrip(_IN_AN_ID)) :] + each[0])):
                ids.append(name)
        elif minute is not None:
            figures.append(int((dated or digit) + hour) * 3600.0 + int(minute) * 60 + int(second))
            labels += DURATION
        elif digit + rest not in echoes and (STOPWATCH_WORDS.isdisjoint(label := split(before)[-2:]) or is_a_reading):
            figure = float(digit + rest.replace(b",", b""))
            if figures and at - ended <= _NEAR and figures[-1] <= figure and labels[-2:] != DURATION:
                labels = labels[:-2] + PART
            figures.append(figure)
            named = PART if each[0].endswith(b"%") else pack([crc32(label[-1] if label else b".")])
            labels, ended = labels + (DURATION if unit else named), each.end()
    content.figures, content.labels = tuple(figures), labels
    return ids


def _digest_long(content: ToolContent, text: bytes, middle: bytes, values: str) -> None:
    pieces = _pieces(text)
    hashes = sorted(map(crc32, pieces))
    content.wording = sum(hashes, 2) % 2**32
    if len(values) > _AN_ECHO:  # a terminal breaks the lines that it echoes, and puts its prompt before them
        typed = values[:_MOST_ECHOED].encode(errors="replace").translate(_TO_PIECES, _NOT_WORDING)
        hashes = sorted([crc32(piece) for piece in pieces if piece[-_A_PIECE * 2 :] not in typed])
    content.gist, content.pieces = sum(hashes, 2) % 2**32, pack(hashes[:PIECES])
    digits = middle.translate(None, _NOT_DIGITS)
    if 0 < len(digits) <= _A_FIGURE and (lone := _LONE_NUMBER(middle)) and lone[0] == digits:
        content.figures, content.labels = (*content.figures, float(digits)), content.labels + _DEEP_INSIDE
    else:
        content.digits = crc32(digits, content.digits)
    is_code = text.count(b"(") + text.count(b"=") >= _CODE * len(text)
    listing = text[: _LISTS_END_BY // 5 if is_code else _LISTS_END_BY]
    offers = dict.fromkeys(split(listing)) if is_code else _offered(listing)
    content.offers = sketch_of_first(offers, _MAX_OFFERS)
    content.offers_more = len(listing) < len(text) or len(offers) > _MAX_OFFERS


def _pieces(text: bytes) -> list[bytes]:
    pieces = {*_FULL_STOP.sub(b"\n", text).translate(_TO_PIECES, _NOT_WORDING).split(b"\n")}
    return [piece for piece in pieces if len(piece) > _A_PIECE]


def _offered(text: bytes) -> dict[bytes, None]:
    joined = join_numbered(text)
    return dict.fromkeys(split(text if len(joined) == len(text) else joined + b" " + text))


def _digest_failure(content: ToolContent, text: bytes, error: bytes | None) -> None:
    content.error_class = failures.error_class(error[:LONG_FROM].lower()) if error else ErrorClass.OTHER
    if content.error_class is ErrorClass.OTHER:
        content.error_class = failures.error_class(text)
    content.retry_after = failures.retry_after(text)


def _ends(text: bytes) -> tuple[bytes, bytes]:
    """Also returns the middle. It is cut at line breaks where it can be, so that a longer number does not shift it."""
    start = text.rfind(b"\n", _HEAD // 2, _HEAD) + 1 or text.rfind(b" ", _HEAD // 2, _HEAD) + 1 or _HEAD
    end = len(text) - _TAIL
    end = text.find(b"\n", end, end + _TAIL // 2) + 1 or text.find(b" ", end, end + _TAIL // 2) + 1 or end
    return text[:start] + b"\n" + text[end:], text[start:end]


def _windows(text: bytes) -> bytes:
    if len(text) <= _WINDOW * _WINDOWS:
        return text
    stride = (len(text) - _WINDOW) // (_WINDOWS - 1)
    return b"\n".join(text[at * stride : at * stride + _WINDOW] for at in range(_WINDOWS))
