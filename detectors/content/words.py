"""Splits text of any language into words, and packs them into sketches."""

import re
from array import array
from collections.abc import Iterable
from itertools import islice
from string import ascii_letters
from zlib import crc32

DIGITS = b"0123456789"
# Bytes beyond ASCII become letters, so that `bytes.isalpha` tells a word from a number or an id in any script.
_TO_WORDS = bytes(ord(chr(byte).lower()) if chr(byte).isalnum() else 32 for byte in range(128))
_TO_WORDS += (ascii_letters.encode() * 3)[:128]
# Scripts written without spaces (Thai, Lao, Myanmar, Khmer, kana, Han) are read as overlapping pairs of characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_PUNCTUATION = "\x80-\xbf\u2000-\u2bff\u3000-\u303f\uff00-\uff20"  # beyond ASCII
_TO_RESPACE = f"[{_UNSPACED}{_PUNCTUATION}][{_UNSPACED}{_PUNCTUATION}]*"  # not `+`, with which `re` cannot skip ahead
_BEFORE_A_SMALL_NUMBER = re.compile(rb" (?=\d\d?\b)(?<=[a-zA-Z\x80-\xff] )")
_BACKSLASH = ord("\\")  # `in` finds a number much more quickly than bytes
_ESCAPED_NEWLINE, _ESCAPED_TAB = re.compile(rb"\\n"), re.compile(rb"\\t")
_ESCAPE = re.compile(rb"\\\\{0,7}u([0-9a-fA-F]{4})")  # `re` skips quickly to a literal start


def split(text: bytes) -> list[bytes]:
    """Lower-case words and numbers, in order."""
    if not text.isascii():
        text = re.sub(_TO_RESPACE, _respaced, text.decode(errors="ignore").lower()).encode()
    return text.translate(_TO_WORDS).split()


def is_unspaced(text: str) -> bool:
    return re.search(f"[{_UNSPACED}]", text[:200]) is not None


def _respaced(found: re.Match[str]) -> str:
    """Drops the punctuation, and sets the rest apart in pairs."""
    runs = re.findall(f"[{_UNSPACED}]+", found[0])
    return f" {' '.join([run[at : at + 2] for run in runs for at in range(len(run) - 1 or 1)])} "


def unescape(text: bytes) -> bytes:
    """Undoes the escapes of JSON that would glue words together or turn letters into digits."""
    if _BACKSLASH not in text:
        return text
    text = _ESCAPED_TAB.sub(b" ", _ESCAPED_NEWLINE.sub(b"\n", text))
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)).encode(errors="backslashreplace"), text)


def join_numbered(text: bytes) -> bytes:
    """Makes one word of a name such as "shelf 3", whose parts say little alone."""
    return _BEFORE_A_SMALL_NUMBER.sub(b"", text)


def sketch(parts: Iterable[bytes], size: int) -> bytes:
    """16-bit hashes of distinct parts. Of too many, those with the least hashes, so that like texts keep like parts."""
    return pack(sorted(map(crc32, set(parts)))[:size])


def sketch_of_first(distinct: Iterable[bytes], size: int) -> bytes:
    """A sketch of the first words, which is quicker to make, and keeps a list's items together."""
    return pack([*map(crc32, islice(distinct, size))])


def pack(hashes: Iterable[int]) -> bytes:
    return array("I", hashes).tobytes()[::2]
