"""Reads attribute values of any type without trusting them."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from tripcoil.detectors.session_key import MAX_NAME, clean_name
from tripcoil.detectors.usage import MAX_TOKENS, Usage, amount, read_usage

Lookup = Callable[[str], Any]

_JSON_STARTS = ("{", "[", '"')
_decode = msgspec.json.Decoder().decode


def first(get: Lookup, keys: Iterable[str], skip_empty: bool = True) -> Any:
    for key in keys:
        if (value := get(key)) is not None and (value != "" or not skip_empty):
            return value
    return None


def name(value: object) -> str:
    """An id or a name. Long ones are cut, and stay distinct."""
    if type(value) is str and len(value) <= MAX_NAME and value.isascii():
        return value.strip()
    return clean_name(value) if type(value) in (str, int, float) else ""


def first_name(get: Lookup, keys: Iterable[str]) -> str:
    for key in keys:
        if (value := get(key)) is not None:
            text = value.strip() if type(value) is str and len(value) <= MAX_NAME else name(value)
            if text:
                return text
    return ""


def first_count(get: Lookup, keys: Iterable[str]) -> int:
    for key in keys:
        if (value := get(key)) is not None:
            return value if type(value) is int and 0 <= value <= MAX_TOKENS else count(value)
    return 0


def count(value: object) -> int:
    return int(amount(value))


def decoded(value: Any) -> Any:
    """Instrumentations send structures either as they are or as JSON text, which a length limit may have cut."""
    if type(value) is str and (value[:1] in _JSON_STARTS or value == "null"):
        try:
            return _decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def text(value: object) -> str:
    if type(value) is str:
        return value
    return "" if value is None else msgspec.json.encode(value).decode()


def dig(value: Any, *path: str | int) -> Any:
    """What lies at a path of keys and positions, or None."""
    for key in path:
        if type(value) is dict:
            value = value.get(key)
        elif type(value) is list and type(key) is int and value:
            value = value[key]
        else:
            return None
    return value


def nothing(key: str) -> None:
    return None


def call_arguments(value: Any) -> Any:
    """`{"args": [], "kwargs": {...}}` becomes the keyword arguments, as the model wrote them."""
    if type(value) is not dict or not value.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        return value
    positional, named = value.get("args"), value.get("kwargs")
    if type(named) is not dict:
        return value
    if not positional:
        return named
    if not named and type(positional) is list and len(positional) == 1:
        return positional[0]
    return {"args": positional, **named}


def id_and_usage(response: Any) -> tuple[str, Usage]:
    """The id and usage in a provider's response, or in LangChain's result or message."""
    if type(response) is not dict:
        return "", Usage()
    response = dig(response, "generations", 0, 0, "message") or response
    response = dig(response, "kwargs") or dig(response, "data") or response
    usage = first(response.get, ("usage", "usage_metadata", "usageMetadata")) if type(response) is dict else None
    response_id = name(dig(response, "response_metadata", "id") or dig(response, "id"))
    return "" if response_id.startswith(("lc_", "run-")) else response_id, read_usage(usage)  # LangChain makes those up
