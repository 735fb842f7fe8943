"""Reads a call's arguments, and a method's `self`, into JSON that holds their whole value. It never uses `repr`."""

import math
import os
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType
from typing import Any, NamedTuple
from uuid import UUID
from weakref import finalize

import msgspec

from tripcoil.detectors.content.signature import WRITTEN_AS_IS, is_plain, written_ahead
from tripcoil.detectors.decisions.claims import exact_signature
from tripcoil.detectors.decisions.records import Identity

MAX_VALUES = 1_000_000  # in the arguments of a write
MAX_VALUES_OF_A_READ = 100_000
LISTED_UP_TO = 4096  # longer arrays and byte strings are known by their hash
_STR = frozenset({str})
_FRAMEWORKS = (
    *("agent_framework.", "agents.", "autogen_core.", "crewai.", "fastmcp.", "google.adk.", "langchain.", "langgraph."),
    *("livekit.agents.", "llama_index.", "mcp.", "pydantic_ai.", "semantic_kernel.", "strands.", "workflows."),
)
_CONTEXTS = ("Context", "ContextWrapper", "Runtime", "CancellationToken")
_BOOKKEEPING = ("__dict__", "__weakref__", "__orig_class__", "__pydantic_fields_set__")
_MAX_VALUES_OF_SELF = 10_000
_MAX_DEPTH = 2
_MAX_KEPT = 256
_SHOWN_UP_TO = 500  # characters of one attribute


class Arguments(NamedTuple):
    value: object
    identity: Identity


def read_arguments(given: object, is_write: bool) -> Arguments:
    """An argument of a write that cannot be read equals no other. In a read, one connection or lock equals itself."""
    if is_plain(given):
        return Arguments(written_ahead(given), "json")
    reader = ValueReader(MAX_VALUES if is_write else MAX_VALUES_OF_A_READ)
    unreadable = []

    def read(value: object) -> object:
        try:
            return reader.read(value)
        except Exception as error:  # an object may raise anything when it is read
            unreadable.append(value)
            is_unique = is_write or not isinstance(error, TypeError) or isinstance(value, Iterator | list | dict)
            return f"<{type(value).__name__} {os.urandom(8).hex() if is_unique else id(value)}>"

    value = {name: read(each) for name, each in given.items()} if type(given) is dict else read(given)
    value = written_ahead(value) if is_plain(value) else value
    return Arguments(value, "unreadable" if unreadable else "objects" if reader.met_objects else "json")


class ValueReader:
    """It raises for what has state that Python cannot see, such as a file, and past `most` values."""

    def __init__(self, most: int) -> None:
        self.met_objects = False
        self._room = most
        self._path: dict[int, int] = {}  # the objects that are being read, with their depths

    def read(self, value: Any) -> object:
        self._room -= 1
        if self._room < 0:
            raise OverflowError
        kind = type(value)
        if kind in WRITTEN_AS_IS or (kind is float and math.isfinite(value)):
            return value
        if kind in (list, tuple, dict) and len(value) <= self._room and _is_flat(value):
            self._room -= len(value)
            return value.copy() if kind is dict else list(value)
        if id(value) in self._path:
            return f"<the value {len(self._path) - self._path[id(value)]} levels up>"
        self._path[id(value)] = len(self._path)
        try:
            if kind is list or kind is tuple:
                return [self.read(each) for each in value]
            if kind is dict and _STR.issuperset(map(type, value)):
                return {key: self.read(each) for key, each in value.items()}
            self.met_objects = True
            return self._read_object(value, kind)
        finally:
            del self._path[id(value)]

    def _read_object(self, value: Any, kind: type) -> object:
        if (text := _as_text(value, kind)) is not None:
            return text
        if isinstance(value, Enum):
            return self.read(value.value) if isinstance(value, str | int) else self._tagged(kind, value=value.value)
        if kind is set or kind is frozenset:
            return sorted(map(self.read, value), key=repr)
        if isinstance(value, dict | MappingProxyType) and not (fields_of(value) or kind is OrderedDict):
            if _STR.issuperset(map(type, value)):
                return self.read(dict(value))
            return {"__items__": sorted(map(self.read, value.items()), key=repr)}
        library = kind.__module__.partition(".")[0]
        if library == "email" and hasattr(value, "get_payload"):  # its policy holds what cannot be read
            return self._tagged(kind, headers=[(name, str(each)) for name, each in value.items()], body=value._payload)
        if library == "numpy" and hasattr(value, "tolist"):
            if value.size <= LISTED_UP_TO or value.dtype.hasobject or hasattr(value, "mask"):
                return self.read(value.tolist())
            return f"<{value.dtype} array of {value.shape}, SHA-256 {sha256(value.tobytes()).hexdigest()}>"
        if library == "pandas" and hasattr(value, "iloc"):
            columns = value.items() if value.ndim == 2 else [(value.name, value)]
            data = [(name, column.to_numpy()) for name, column in columns]
            return self._tagged(kind, index=value.index.to_numpy(), columns=data)
        return {"__class__": kind.__qualname__, **{name: self.read(each) for name, each in _state_of(value).items()}}

    def _tagged(self, kind: type, **fields: object) -> object:
        return self.read({"__class__": kind.__qualname__, **fields})


def _is_flat(value: Any) -> bool:
    if type(value) is dict:
        return WRITTEN_AS_IS.issuperset(map(type, value.values())) and _STR.issuperset(map(type, value))
    return WRITTEN_AS_IS.issuperset(map(type, value))


def fields_of(value: Any) -> dict[str, object]:
    """An object's own attributes, private ones too, without caches and the bookkeeping of ORMs."""
    kind, fields = type(value), dict(getattr(value, "__dict__", {}))
    for base in kind.__mro__:
        for name, slot in vars(base).items():
            if type(slot).__name__ == "member_descriptor" and name not in _BOOKKEEPING and hasattr(value, name):
                fields[name] = slot.__get__(value)
    if row := fields.pop("_sa_instance_state", None):  # after a commit, SQLAlchemy loads a row's columns again
        unmapped = {name: each for name, each in fields.items() if name not in row.mapper.relationships}
        fields = unmapped | {column.key: getattr(value, column.key) for column in row.mapper.column_attrs}
    return {
        name: each
        for name, each in fields.items()
        if name not in _BOOKKEEPING
        and not (name.startswith("__") and each is None)
        and not isinstance(getattr(kind, name, None), cached_property)
        and type(each).__name__ != "ModelState"  # Django's
    }


@lru_cache(256)
def is_run_context(kind: type) -> bool:
    """What a framework hands to every tool. It is new at each call, and says nothing of what the call does."""
    return any(
        base.__name__.endswith(_CONTEXTS) and base.__module__.startswith(_FRAMEWORKS) and is_from_a_library(base)
        for base in kind.__mro__
    )


def is_from_a_library(kind: type) -> bool:
    """It goes by the file, since an application may well have a package of its own named `agents`."""
    is_installed = "-packages" in (getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    return is_installed or kind.__module__.partition(".")[0] in (*sys.stdlib_module_names, "tripcoil")


def _as_text(value: Any, kind: type) -> object:
    """For the standard library's values whose text is exact."""
    if kind in (datetime, date, time, timedelta, UUID):
        zone = getattr(getattr(value, "tzinfo", None), "key", None)  # two zones may agree today and not next month
        return msgspec.to_builtins(value) + f"[{zone}]" * bool(zone) + "[fold]" * getattr(value, "fold", 0)
    if kind is float or kind is complex or isinstance(value, PurePath):
        return str(value)
    if kind is Decimal:
        return text.rstrip("0").rstrip(".") if "." in (text := str(value)) and "E" not in text else text
    if kind in (bytes, bytearray, memoryview):
        data = bytes(value)
        return repr(data) if len(data) <= LISTED_UP_TO else f"<{len(data):,} bytes, SHA-256 {sha256(data).hexdigest()}>"
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        module, name = value.__module__, value.__name__
        if getattr(sys.modules.get(module), name, None) is not value:
            raise TypeError("a closure or a bound method holds more than its name")
        return f"{module}.{name}"
    return None


def _state_of(value: Any) -> Mapping[str, object]:
    """The attributes, and what pickle would need besides them. Pickle refuses locks, sockets, files and generators."""
    kind: Any = type(value)
    fields = fields_of(value)
    reduced: tuple[Any, ...] = (*value.__reduce_ex__(4), None, None, None)
    _, arguments, state, items, pairs = reduced[:5]
    hidden = [each for each in arguments if each is not kind]
    is_plain = kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
    # A class may leave attributes out of its state, so the state is read only where it may hold more.
    if state is not None and state is not getattr(value, "__dict__", None) and not (is_plain and fields):
        hidden.append(state)
    hidden += [list(each) for each in (items, pairs) if each is not None]
    if kind.__module__ == "unittest.mock" or not (fields or hidden or kind.__eq__ is not object.__eq__):
        raise TypeError("only its identity tells it from another")
    return {**fields, "__value__": hidden} if hidden and not isinstance(value, msgspec.Struct) else fields


class MethodOwner:
    """The `self` of a method that writes. It is part of the write's identity, but changes as the program runs."""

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
        whole = ValueReader(_MAX_VALUES_OF_SELF).read(value)
        return whole if isinstance(whole, dict) else {**read, "__value__": whole}, True
    with suppress(Exception):
        if not (fields := fields_of(value)):
            return read, not any(map(is_from_a_library, kind.__mro__[:-1]))
        for name, each in fields.items():
            try:
                read[name] = ValueReader(_MAX_VALUES_OF_SELF).read(each)
            except Exception:
                if depth < _MAX_DEPTH and not is_from_a_library(type(each)):
                    read[name] = _read(each, depth + 1)[0]
    return read, False
