"""Takes a Python function's arguments out of the record of how it was called."""

from typing import Any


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
