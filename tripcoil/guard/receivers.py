"""The `self` of a method that writes. It is part of the write's value, but it also changes as the program runs."""

import os
from collections import deque
from contextlib import suppress
from uuid import UUID
from weakref import finalize

from tripcoil.detectors.decisions.claims import exact_signature
from tripcoil.guard.values import Reader, fields_of, is_from_a_library

_MAX_VALUES = 10_000
_MAX_DEPTH = 2
_MAX_KEPT = 256
_SHOWN_UP_TO = 500  # characters of one attribute


class MethodOwner:
    def __init__(self, value: object) -> None:
        fields, is_whole = _read(value)
        # It names the object in idempotency keys. If it followed each change, a counter would make a repeat look new.
        self.name = exact_signature("", fields)
        # Objects that differ only in a connection have one name, but the result of one does not answer for another.
        self.instance = "" if is_whole else os.urandom(8).hex()
        self._versions: dict[str, tuple[str, str]] = {}  # by tool: the state after its last write, and the version

    @classmethod
    def of(cls, value: object) -> "MethodOwner":
        if (known := _known.get(id(value))) is None:
            known = _known[id(value)] = cls(value)
            try:
                finalize(value, _known.pop, id(value), None)
            except TypeError:  # it has slots, and is kept alive so that its id cannot come to mean another object
                _kept.append(value)
                if len(_kept) > _MAX_KEPT:
                    del _known[id(_kept.popleft())]
        return known

    def version(self, value: object, tool: str) -> tuple[str, dict[str, object]]:
        """What an approval binds, which only the tool's own changes leave the same; and what the approver sees."""
        fields, _ = _read(value)
        state, (after, version) = exact_signature("", fields), self._versions.get(tool, ("", ""))
        shown = {name: each for name, each in fields.items() if len(repr(each)) <= _SHOWN_UP_TO}
        return version if state == after else state, shown

    def wrote(self, value: object, tool: str, version: str) -> None:
        self._versions[tool] = exact_signature("", _read(value)[0]), version


_known: dict[int, MethodOwner] = {}  # by id(), since a receiver need not be hashable
_kept: deque[object] = deque()


def closure_of(function: object) -> str:
    """An id that a function has captured may be an account's, or only a request's. So it is no part of a write's key,
    but a result does not answer for a closure with other ids."""
    captured = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that is assigned later
            if type(cell.cell_contents) in (str, int, UUID):
                captured.append(str(cell.cell_contents))
    return exact_signature("", captured) if captured else ""


def _read(value: object, depth: int = 0) -> tuple[dict[str, object], bool]:
    """The attributes that can be read, and whether those are all. A library's client or connection is left out."""
    kind = value if isinstance(value, type) else type(value)
    read: dict[str, object] = {"__class__": kind.__qualname__}
    if kind is value:
        return read, True
    with suppress(Exception):
        whole = Reader(_MAX_VALUES).read(value)
        return whole if isinstance(whole, dict) else {**read, "__value__": whole}, True
    with suppress(Exception):
        if not (fields := fields_of(value)):
            return read, not any(map(is_from_a_library, kind.__mro__[:-1]))
        for name, each in fields.items():
            try:
                read[name] = Reader(_MAX_VALUES).read(each)
            except Exception:
                if depth < _MAX_DEPTH and not is_from_a_library(type(each)):
                    read[name] = _read(each, depth + 1)[0]
    return read, False
