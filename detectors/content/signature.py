"""The `call` of a command: the first 16 hex digits of SHA-256 over `[tool, arguments]` in RFC 8785 form."""

import gc
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from hashlib import sha256
from typing import Any

import msgspec

MAX_DEPTH = 64
MAX_VALUES = 100_000
WRITTEN_AS_IS = frozenset({str, int, bool, type(None)})
_PLAIN = WRITTEN_AS_IS | {float, list, tuple, dict}
_SPARE = 16  # values and levels that a caller may put around plain JSON
_LONG_LIST = 64
_ODD_ENDINGS = re.compile(rb"(\.0)\b"), re.compile(rb"(e(?:-0?6\b|\+?\d+))")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Written(str):
    """A long list in canonical form. It stands for the list, so that no later signature has to read that again."""


def call_signature(tool: str, arguments: object) -> str:
    """Empty, which means unknown, for arguments too deep or too many to compare."""
    return signature_of(canonical(tool, arguments))


def signature_of(canonical_call: bytes) -> str:
    return sha256(canonical_call).hexdigest()[:16] if canonical_call else ""


def canonical(tool: str, arguments: object) -> bytes:
    try:
        try:
            if _is_simple(arguments):
                return _encode_sorted([tool, arguments])
            if (count := _count_if_plain(arguments)) > MAX_VALUES:
                return b""
            if 0 < count <= MAX_VALUES - _SPARE:
                return _respelled(_encode_sorted([tool, arguments]))
        except UnicodeEncodeError:
            pass
        return _Writer().write([tool, arguments], 0).encode(errors="backslashreplace")
    except Exception:  # a caller's object may raise anything when it is read
        return b""


def is_plain(value: object) -> bool:
    return 0 < _count_if_plain(value) <= MAX_VALUES - _SPARE


def _count_if_plain(value: object) -> int:
    """Its values and keys, up to a little past the limit. 0 unless it holds only JSON's exact types, finite numbers,
    and keys that sort alike in UTF-8 and UTF-16. A whole level is read at a time, which leaves the loops to C."""
    level, count = [value], 1
    for _ in range(MAX_DEPTH - _SPARE):
        kinds = {*map(type, level)}
        if not kinds <= _PLAIN or (float in kinds and not math.isfinite(sum(_all_of(float, level, kinds)))):
            return 0
        dicts, lists = _all_of(dict, level, kinds), _all_of(list, level, kinds) + _all_of(tuple, level, kinds)
        count += 2 * sum(map(len, dicts)) + sum(map(len, lists))
        if count > MAX_VALUES or not (dicts or lists):
            return count
        keys = set().union(*dicts)
        if not {*map(type, keys)} <= {str} or not ((joined := "".join(keys)).isascii() or max(joined) < "\ud800"):
            return 0
        level = gc.get_referents(*dicts, *lists)
    return 0


def _all_of(kind: type, level: list[Any], kinds: set[type]) -> list[Any]:
    return [] if kind not in kinds else level if len(kinds) == 1 else [each for each in level if type(each) is kind]


def written_ahead(value: Any) -> object:
    """A copy of what `is_plain`, with the same canonical form, in which each long list is `Written`."""
    if type(value) is dict:
        return {key: written_ahead(each) for key, each in value.items()}
    if type(value) is not list and type(value) is not tuple:
        return value
    if len(value) >= _LONG_LIST:
        with suppress(UnicodeEncodeError):
            return Written(_respelled(_encode_sorted(value)).decode())
    return [*map(written_ahead, value)]


def _respelled(text: bytes) -> bytes:
    """msgspec's JSON, with its numbers as JavaScript writes them."""
    has_escapes = b"\\" in text
    for ending in _ODD_ENDINGS:
        pieces, quotes = ending.split(text), 0
        for at in range(1, len(pieces), 2):
            before = pieces[at - 1]
            quotes += (before.replace(b"\\\\", b"").replace(b'\\"', b"") if has_escapes else before).count(b'"')
            if quotes % 2:  # inside a string
                continue
            if pieces[at] == b".0" and not before.endswith(b"-0"):
                pieces[at] = b""
            else:
                rest = before.rstrip(b"-.0123456789")
                pieces[at - 1 : at + 1] = rest, _number(float(before[len(rest) :] + pieces[at])).encode()
        text = b"".join(pieces)
    return text


def _is_simple(value: object, depth: int = 0) -> bool:
    """Whether msgspec's sorted JSON is already canonical: no fractions, and keys in ASCII."""
    if type(value) is dict:
        for key in value:
            if type(key) is not str or not key.isascii():
                return False
        value = value.values()
    elif type(value) is not list:
        return type(value) in WRITTEN_AS_IS
    for each in value:
        if type(each) not in WRITTEN_AS_IS and not (depth < 3 and len(value) <= 24 and _is_simple(each, depth + 1)):
            return False
    return True


class _Writer:
    def __init__(self) -> None:
        self.room = MAX_VALUES

    def write(self, value: object, depth: int) -> str:
        self.room -= 1
        if self.room < 0 or depth > MAX_DEPTH:
            raise OverflowError
        if isinstance(value, str):
            return value if type(value) is Written else json.encoder.encode_basestring(value)
        if value is None or isinstance(value, int):
            return json.dumps(value)
        if isinstance(value, float):
            return _number(value)
        if isinstance(value, list | tuple):
            return f"[{','.join([self.write(each, depth + 1) for each in value])}]"
        if isinstance(value, Mapping):
            pairs = sorted(((str(key), each) for key, each in value.items()), key=_by_utf16_key)
            return f"{{{','.join([f'{self.write(key, depth)}:{self.write(each, depth + 1)}' for key, each in pairs])}}}"
        return self.write(msgspec.to_builtins(value, enc_hook=plain, order="deterministic"), depth + 1)


def plain(value: Any) -> object:
    """What stands for an object that JSON has no form for."""
    if hasattr(type(value), "model_dump"):  # asked of the class, since a mock or a proxy answers to any name
        return value.model_dump()
    if hasattr(type(value), "tolist"):
        if isinstance(size := getattr(value, "size", 0), int) and size > MAX_VALUES:
            raise OverflowError("the array is too large to be read")
        return value.tolist()
    return str(value)


def _by_utf16_key(pair: tuple[str, object]) -> bytes:
    return pair[0].encode("utf-16-be", "surrogatepass")


def _number(value: float) -> str:
    """As JavaScript writes it."""
    if not math.isfinite(value):
        return "null"
    if value == 0:
        return "0"
    shortest = float.__repr__(value)
    if 1e-6 <= abs(value) < 1e21:
        return format(Decimal(shortest), "f") if "e" in shortest else shortest.removesuffix(".0")
    digits, exponent = shortest.split("e")
    return f"{digits}e{int(exponent):+d}"
