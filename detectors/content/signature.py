"""The `call` of a command: the first 16 hex digits of SHA-256 over `[tool, arguments]` in RFC 8785 form."""

import json
import math
from collections.abc import Mapping
from decimal import Decimal
from hashlib import sha256
from typing import Any

import msgspec

MAX_DEPTH = 64
MAX_VALUES = 100_000
WRITTEN_AS_IS = frozenset({str, int, bool, type(None)})
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def call_signature(tool: str, arguments: object) -> str:
    """Empty, which means unknown, for arguments too deep or too many to compare."""
    return signature_of(canonical(tool, arguments))


def signature_of(canonical_call: bytes) -> str:
    return sha256(canonical_call).hexdigest()[:16] if canonical_call else ""


def canonical(tool: str, arguments: object) -> bytes:
    try:
        if _is_simple(arguments):
            try:
                return _encode_sorted([tool, arguments])
            except UnicodeEncodeError:
                pass
        return _Writer().write([tool, arguments], 0).encode(errors="backslashreplace")
    except Exception:  # a caller's object may raise anything when it is read
        return b""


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
            return json.encoder.encode_basestring(value)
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
