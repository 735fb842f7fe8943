"""The shape of JSON that cannot, or should not yet, be given to a parser, and what can be saved of it."""

import re

import numpy as np
from numpy.typing import NDArray

# An escaped backslash or a whole surrogate pair, which stay, or else half a pair.
_SURROGATES = re.compile(rb"(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_CLOSERS = bytes.maketrans(b"[{", b"]}")
_DEEPEST = 200  # brackets: more than any value that we read has, and fewer than the parser can take


def mended(text: bytes) -> bytes:
    """Without the broken characters that an SDK leaves when it cuts a long value in the middle of one."""
    return _SURROGATES.sub(lambda found: found[1] or rb"\ufffd", text.decode(errors="replace").encode())


def shallow(text: bytes) -> bytes:
    """With spaces in place of whatever is nested too deeply to parse."""
    deep = np.cumsum(_steps(text), dtype=np.int32) > _DEEPEST
    blanked = np.frombuffer(text, np.uint8).copy()
    blanked[1:][deep[1:] & deep[:-1]] = ord(" ")  # which spares the outermost pair of brackets
    return blanked.tobytes()


def closed(text: bytes, depth: int) -> bytes:
    """Cut-off JSON up to its last whole list or object inside at most `depth` others, with those others closed."""
    steps = _steps(text)
    places = np.flatnonzero(steps)
    opens, depths = steps[places] > 0, np.cumsum(steps[places])
    ends = np.flatnonzero(~opens & (depths <= depth))
    if not len(ends):
        return b""
    last = ends[-1]
    unclosed = [places[:last][opens[:last] & (depths[:last] == level)][-1] for level in range(depths[last], 0, -1)]
    return text[: places[last] + 1] + bytes(text[place] for place in unclosed).translate(_CLOSERS)


def count_containers(text: bytes) -> int:
    return int(np.count_nonzero(_steps(text) > 0))


def _steps(text: bytes) -> NDArray[np.int8]:
    """For each byte: 1 if it opens a list or an object, -1 if it closes one, else 0."""
    unescaped = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    in_string = np.logical_xor.accumulate(np.frombuffer(unescaped, np.uint8) == ord('"'))
    return np.frombuffer(text.translate(_STEPS), np.int8) * ~in_string
