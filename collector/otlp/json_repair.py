"""The shape of JSON that cannot, or should not yet, be given to a parser, and what can be saved of it."""

import re
from collections.abc import Iterator

_HIGH, _LOW = "u[dD][89abAB][0-9a-fA-F]{2}", "u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF_A_PAIR = re.compile(rf"\\(?:{_HIGH}(?!\\{_LOW})|(?<!\\{_HIGH}\\){_LOW})")
# The next one outside a string. The last match is the end of the text, so a search never starts inside a string.
_UP_TO = r'[^"{0}]*+(?:"[^"]*+"?[^"{0}]*+)*+(?:([{1}])|([{2}])|\Z)'
_BRACKET = re.compile(_UP_TO.format(r"\[\]{}", r"\[{", r"\]}").encode())
_BRACE = re.compile(_UP_TO.format("{}", "{", "}").encode())
_NO_MARK = bytes(set(range(256)) - set(b'",[{'))
_CLOSERS = bytes.maketrans(b"[{", b"]}")
_DEEPEST = 200  # brackets: more than any value that we read has, and fewer than the parser can take
_SPLIT_AT_ONCE = 1 << 20


def mended(text: bytes) -> bytes:
    """Without the broken characters that an SDK leaves when it cuts a long value in the middle of one."""
    # Escaped backslashes are set aside meanwhile, as a character that decoding cannot give.
    characters = text.decode(errors="replace").replace("\\\\", "\udcff")
    return _HALF_A_PAIR.sub("\ufffd", characters).replace("\udcff", "\\\\").encode()


def shallow(text: bytes) -> bytes:
    """With spaces in place of whatever is nested too deeply to parse."""
    blanked, depth, start = bytearray(text), 0, 0
    for end, opens in _outside_strings(text, _BRACKET):
        depth += 1 if opens else -1
        if opens and depth == _DEEPEST + 1:
            start = end
        elif not opens and depth == _DEEPEST:
            blanked[start : end - 1] = b" " * (end - 1 - start)
        elif depth <= 0:
            break
    return bytes(blanked if depth <= _DEEPEST else blanked[:start])


def closed(text: bytes, depth: int) -> bytes:
    """Cut-off JSON up to its last whole list or object inside at most `depth` others, with those others closed."""
    unclosed, last, around = bytearray(), 0, b""
    for end, opens in _outside_strings(text, _BRACKET):
        if opens:
            unclosed.append(text[end - 1])
        else:
            del unclosed[-1:]
            if len(unclosed) <= depth:
                last, around = end, bytes(unclosed)
    return text[:last] + around[::-1].translate(_CLOSERS)


def outermost_objects(text: bytes) -> Iterator[tuple[int, int]]:
    """Where each starts and ends. One that is not closed ends at 0, and a brace that closes nothing is passed over."""
    depth = start = 0
    for end, opens in _outside_strings(text, _BRACE):
        if opens:
            start, depth = start if depth else end - 1, depth + 1
        elif depth and not (depth := depth - 1):
            yield start, end
    if depth:
        yield start, 0


def count_marks(text: bytes) -> int:
    """Commas and opening brackets, about one for each value."""
    marks, count, in_string = _unescaped(text).translate(None, _NO_MARK), 0, 0
    for start in range(0, len(marks), _SPLIT_AT_ONCE):
        parts = marks[start : start + _SPLIT_AT_ONCE].split(b'"')
        count, in_string = count + sum(map(len, parts[in_string::2])), (in_string + len(parts) - 1) % 2
    return count


def _outside_strings(text: bytes, bracket: re.Pattern[bytes]) -> Iterator[tuple[int, bool]]:
    """Where each bracket ends, and whether it opens."""
    return ((found.end(), found.lastindex == 1) for found in bracket.finditer(_unescaped(text)) if found.lastindex)


def _unescaped(text: bytes) -> bytes:
    return text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
