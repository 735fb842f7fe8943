"""The shape of JSON that cannot, or should not yet, be given to a parser, and what can be saved of it.

Sound JSON seldom needs this, so NumPy is imported where it is used: that takes as long as reading a thousand spans.
"""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_HIGH, _LOW = "u[dD][89abAB][0-9a-fA-F]{2}", "u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF_A_PAIR = re.compile(rf"\\(?:{_HIGH}(?!\\{_LOW})|(?<!\\{_HIGH}\\){_LOW})")
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))  # 255 is -1
_BRACES = bytes(1 if byte == ord("{") else 255 if byte == ord("}") else 0 for byte in range(256))
_MARKS = bytes(byte in b",[{" for byte in range(256))
_CLOSERS = bytes.maketrans(b"[{", b"]}")
_DEEPEST = 200  # brackets: more than any value that we read has, and fewer than the parser can take


def mended(text: bytes) -> bytes:
    """Without the broken characters that an SDK leaves when it cuts a long value in the middle of one."""
    # Escaped backslashes are set aside meanwhile, as a character that decoding cannot give.
    characters = text.decode(errors="replace").replace("\\\\", "\udcff")
    return _HALF_A_PAIR.sub("\ufffd", characters).replace("\udcff", "\\\\").encode()


def shallow(text: bytes) -> bytes:
    """With spaces in place of whatever is nested too deeply to parse."""
    import numpy as np

    deep = np.cumsum(_outside_strings(text, _STEPS), dtype=np.int32) > _DEEPEST
    blanked = np.frombuffer(text, np.uint8).copy()
    blanked[1:][deep[1:] & deep[:-1]] = ord(" ")  # which spares the outermost pair of brackets
    return blanked.tobytes()


def closed(text: bytes, depth: int) -> bytes:
    """Cut-off JSON up to its last whole list or object inside at most `depth` others, with those others closed."""
    steps = _outside_strings(text, _STEPS)
    (places,) = steps.nonzero()
    opens, depths = steps[places] > 0, steps[places].cumsum()
    (ends,) = (~opens & (depths <= depth)).nonzero()
    if not len(ends):
        return b""
    last = ends[-1]
    unclosed = [places[:last][opens[:last] & (depths[:last] == level)][-1] for level in range(depths[last], 0, -1)]
    return text[: places[last] + 1] + bytes(text[place] for place in unclosed).translate(_CLOSERS)


def outermost_objects(text: bytes) -> list[tuple[int, int]]:
    """Where each starts and ends. One that is not closed ends at 0, and a brace that closes nothing is passed over."""
    import numpy as np

    steps = _outside_strings(text, _BRACES)
    (places,) = steps.nonzero()
    depths = np.concatenate([[0], steps[places].cumsum()])
    inside = depths > np.minimum.accumulate(depths)
    starts, ends = places[inside[1:] & ~inside[:-1]], places[inside[:-1] & ~inside[1:]] + 1
    return list(zip(starts.tolist(), [*ends.tolist(), 0], strict=False))


def count_marks(text: bytes) -> int:
    """Commas and opening brackets, about one for each value."""
    return int(_outside_strings(text, _MARKS).sum())


def _outside_strings(text: bytes, table: bytes) -> "NDArray[np.int8]":
    """The table's entry for each byte, and 0 for those inside a string."""
    import numpy as np

    unescaped = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    in_string = np.logical_xor.accumulate(np.frombuffer(unescaped, np.uint8) == ord('"'))
    return np.frombuffer(text.translate(table), np.int8) * ~in_string
