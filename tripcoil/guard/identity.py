"""What tells one write from another, where its arguments are objects that print only their address."""

from contextlib import suppress
from hashlib import sha256
from weakref import finalize

import msgspec

from tripcoil.detectors.content.signature import plain

_SCALARS = (str, int, float, bool, type(None))
_receivers: dict[int, str] = {}  # by id(), since a receiver need not be hashable


def by_value(arguments: object, receiver: object) -> object:
    if not isinstance(arguments, dict):
        return arguments
    if receiver is not None and (mark := _mark_of(receiver)):
        arguments = {**arguments, "self": mark}
    return {name: value if type(value) in _SCALARS else _expanded(value) for name, value in arguments.items()}


def _expanded(value: object) -> object:
    try:
        return msgspec.to_builtins(value, enc_hook=_public_fields, order="deterministic")
    except Exception:  # circular, or it raises when it is read
        return value


def _public_fields(value: object) -> object:
    kind = type(value)
    if kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__:
        return plain(value)
    return {name: each for name, each in _fields(value).items() if not name.startswith("_")} or plain(value)


def _mark_of(receiver: object) -> str:
    """Its names and numbers when it was first seen. Later ones would make a repeat look new, as writes change them."""
    if (mark := _receivers.get(id(receiver))) is None:
        fields = sorted((name, each) for name, each in _fields(receiver).items() if type(each) in (str, int))
        mark = sha256(ascii(fields).encode()).hexdigest()[:12] if fields else ""
        with suppress(TypeError):  # with no weak reference, its id could come to mean another object
            finalize(receiver, _receivers.pop, id(receiver), None)
            _receivers[id(receiver)] = mark
    return mark


def _fields(value: object) -> dict[str, object]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()) if name[:2] != "__"]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
