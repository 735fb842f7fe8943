"""Splits text of any language into words, and packs them into sketches."""

import re
from array import array
from collections.abc import Iterable
from itertools import islice
from zlib import crc32

ALIKE = 0.6  # the overlap of two texts that are much the same
A_NEW_POINT = 6  # new words that make one
DIGITS = b"0123456789"
_TO_WORDS = bytes(ord(chr(byte).lower()) if chr(byte).isalnum() else 32 for byte in range(128)) + bytes(range(128, 256))
_ONLY_DIGITS = bytes(byte if byte in DIGITS else 32 for byte in range(256))
# Scripts written without spaces (Thai, Lao, Myanmar, Khmer, kana, Han) are read as overlapping pairs of characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"([{_UNSPACED}]+)|([^\x00-/:-@\[-`{{-\xbf\u2000-\u2bff\u3000-\u303f\uff00-\uff20{_UNSPACED}]+)"
_BEFORE_A_SMALL_NUMBER = re.compile(rb" (?=\d\d?\b)(?<=[a-zA-Z] )")
_ESCAPE = re.compile(rb"\\u([0-9a-fA-F]{4})")


def split(text: bytes) -> list[bytes]:
    """Lower-case words and numbers, in order."""
    if text.isascii():
        return text.translate(_TO_WORDS).split()
    found: list[str] = []
    for unspaced, word in re.findall(_WORD, text.decode(errors="ignore").lower()):
        found += [word] if word else [unspaced[at : at + 2] for at in range(len(unspaced) - 1 or 1)]
    return " ".join(found).encode().split()


def unescape(text: bytes) -> bytes:
    """Undoes the escapes of JSON that would glue words together or turn letters into digits."""
    if b"\\" not in text:
        return text
    text = text.replace(b"\\n", b"\n").replace(b"\\t", b" ")
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)).encode(errors="backslashreplace"), text)


def join_numbered(text: bytes) -> bytes:
    """Makes one word of a name such as "shelf 3", whose parts say little alone."""
    return _BEFORE_A_SMALL_NUMBER.sub(b"", text)


def has_no_digits(word: bytes) -> bool:
    return word.isalpha() or not word.isascii()


def without_numbers(words: list[bytes], text: bytes) -> list[bytes]:
    """The words of `text` that are neither numbers nor ids."""
    return [*filter(bytes.isalpha if text.isascii() else has_no_digits, words)]


def sum_of_numbers(text: bytes) -> int:
    return sum(int(number[-12:]) for number in text.translate(_ONLY_DIGITS).split()) % 10**12


def sketch(parts: Iterable[bytes], size: int) -> bytes:
    """16-bit hashes of distinct parts. Of too many, those with the least hashes, so that like texts keep like parts."""
    return pack(sorted(map(crc32, set(parts)))[:size])


def first_words(words: list[bytes], size: int) -> bytes:
    """A sketch of the first distinct words, which is quicker to make, and keeps a list's items together."""
    return pack(map(crc32, islice(dict.fromkeys(words), size)))


def pack(hashes: Iterable[int]) -> bytes:
    return array("I", hashes).tobytes()[::2]


def members(packed: bytes) -> set[int]:
    return set(memoryview(packed).cast("H"))


def overlap(one: bytes, other: bytes) -> float:
    """The Dice similarity of two sketches, from 0 to 1."""
    return 4 * len(members(one) & members(other)) / (len(one) + len(other)) if one and other else 0.0


def missing(packed: bytes, memory: bytes) -> list[bytes]:
    """The members of a sketch that are nowhere in a row of sketches. A few in a hundred are found by chance."""
    return [member for at in range(0, len(packed), 2) if (member := packed[at : at + 2]) not in memory]


def size(packed: bytes) -> int:
    return len(packed) // 2


def fills_a_form(sketches: list[bytes]) -> bool:
    """Whether three texts are one form with different things in its blanks, as in a batch. Rewordings are not."""
    if len(sketches) < 3:
        return True
    first, second, third = map(members, sketches)
    form = first & second
    return form == second & third == first & third and first != form != third
