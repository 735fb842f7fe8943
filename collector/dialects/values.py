"""Reads attribute values of any type without trusting them."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from tripcoil.collector.unknown import is_no_name
from tripcoil.detectors.envelopes import from_repr
from tripcoil.detectors.session_key import MAX_NAME, clean_name
from tripcoil.detectors.usage import MAX_TOKENS, Usage, amount, read_usage

Lookup = Callable[[str], Any]

_JSON_STARTS = ("{", "[", '"')
_PRINTED = re.compile(r"[A-Z]\w{0,60}\(\s*\w+=|\{'").match
_decode = msgspec.json.Decoder().decode


def first(get: Lookup, keys: Iterable[str], skip_empty: bool = True) -> Any:
    for key in keys:
        if (value := get(key)) is not None and (value != "" or not skip_empty):
            return value
    return None


def name(value: object) -> str:
    """An id or a name. Long ones are cut, and stay distinct. A placeholder gives none."""
    if type(value) is str:
        return _short_name(value) if len(value) <= MAX_NAME else clean_name(value)
    return clean_name(value) if type(value) in (int, float) else ""


@lru_cache(4096)
def _short_name(value: str) -> str:
    text = clean_name(decoded(value) if value[:1] == '"' else value)  # MLflow sends every value as JSON
    return "" if is_no_name(text) else text


def first_name(get: Lookup, keys: Iterable[str]) -> str:
    for key in keys:
        if (value := get(key)) is not None and (text := name(value)):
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


def structure(value: Any) -> Any:
    """Also reads an object that an instrumentation printed with `repr` for want of a JSON form."""
    value = decoded(value)
    return (from_repr(value) or value) if type(value) is str and _PRINTED(value) else value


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
    """A tool's arguments as the model wrote them, from JSON, Python's `repr`, or `{"args": [], "kwargs": {...}}`."""
    value = structure(decoded(value))
    if type(value) is not dict:
        return value
    if "input_str" in value and "inputs" in value:  # LangChain's callback, with a step number and checkpoint ids
        return value["input_str"] if value["inputs"] is None else value["inputs"]
    positional, named = value.get("args"), value.get("kwargs")
    if type(named) is not dict or not value.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        return value
    if not positional:
        return named
    if not named and type(positional) is list and len(positional) == 1:
        return positional[0]
    return {"args": positional, **named}


class Response(Struct, gc=False):
    id: str
    model: str
    usage: Usage


def read_response(response: Any) -> Response:
    """From a provider's response, or from a framework's result or message."""
    response = structure(dig(response, 0) if type(response) is list else response)
    response = (
        dig(response, "generations", 0, 0, "message") or dig(structure(dig(response, "replies", 0)), "meta") or response
    )
    response = dig(response, "kwargs") or dig(response, "data") or response
    if type(response) is not dict:
        return Response("", "", Usage())
    response_id = name(dig(response, "response_metadata", "id") or response.get("id"))
    if response_id.startswith(("lc_", "run-")) or response.get("type") in ("message", "function_call", "reasoning"):
        response_id = response_id if "usage" in response else ""  # LangChain made it up, or it is one output item's
    model = name(dig(response, "response_metadata", "model_name") or response.get("model"))
    return Response(response_id, model, read_usage(first(response.get, ("usage", "usage_metadata", "usageMetadata"))))
