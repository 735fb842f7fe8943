"""Compares sketches: rows of 16-bit hashes, one for each word of a text or piece of a long result."""

from codecs import utf_16_le_decode, utf_16_le_encode
from itertools import filterfalse

ALIKE = 0.6  # the overlap of two texts that are much the same
A_NEW_POINT = 6  # new words that make one
_NO_SURROGATES = bytes.maketrans(bytes(range(0xD8, 0xE0)), bytes(range(0xE0, 0xE8)))


def size(sketch: bytes) -> int:
    return len(sketch) // 2


def members(sketch: bytes) -> set[int]:
    return set(memoryview(sketch).cast("H"))


def overlap(one: bytes, other: bytes, its_members: set[int] | None = None) -> float:
    """The Dice similarity, from 0 to 1. A caller that compares `one` with many gives its members."""
    if not (one and other):
        return 0.0
    return 4 * len((its_members or members(one)).intersection(memoryview(other).cast("H"))) / (len(one) + len(other))


def missing(sketch: bytes, memory: bytes) -> bytes:
    """The part of a sketch that is nowhere in a row of sketches. About two in a hundred are found by chance."""
    if not sketch:
        return b""
    return utf_16_le_encode("".join(filterfalse(_as_text(memory).__contains__, _as_text(sketch))))[0]


def common(sketch: bytes, memory: bytes) -> bytes:
    """The part of a sketch that `missing` leaves."""
    return utf_16_le_encode("".join(filter(_as_text(memory).__contains__, _as_text(sketch))))[0]


def fills_a_form(sketches: list[bytes]) -> bool:
    """Whether three texts are one form with different things in its blanks, as in a batch. Rewordings are not."""
    if len(sketches) < 3:
        return True
    first, second, third = map(members, sketches)
    form = first & second
    return form == second & third == first & third and first != form != third


def _as_text(sketch: bytes) -> str:
    """One character for each hash, since Python finds a character many times faster than it finds two bytes."""
    return utf_16_le_decode(sketch.translate(_NO_SURROGATES))[0]
