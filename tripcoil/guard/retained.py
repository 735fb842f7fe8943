"""Bounds the bytes of arguments and results that a Guard keeps alive for later."""

import gc
from collections import deque
from collections.abc import Callable
from types import FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from tripcoil.detectors.content.signature import Written

MAX_BYTES = 64 << 20
_OBJECTS_WEIGHED = 20_000
_SHARED = type, ModuleType
_BUILT_IN = frozenset({str, bytes, int, float, bool, type(None), list, tuple, dict})
_A_VALUE = 64
_OVERHEAD = 2000  # of an entry here, with the effect and the claim that it keeps alive


class Retained:
    """Needs the engine's lock. The oldest go first, and what a `compensate` hook needs goes last."""

    def __init__(self) -> None:
        self._queues: tuple[deque[tuple[int, Callable[[], object]]], ...] = deque(), deque()
        self._bytes = 0

    def add(self, size: int, drop: Callable[[], object], for_undoing: bool = False) -> None:
        for queue in self._queues[: 1 + for_undoing]:
            while queue and self._bytes + size > MAX_BYTES:
                freed, drop_older = queue.popleft()
                self._bytes -= freed
                drop_older()
        if self._bytes + size > MAX_BYTES and not for_undoing:
            drop()
        else:
            self._queues[for_undoing].append((size, drop))
            self._bytes += size


def size_of(*values: object) -> int:
    """Roughly how many bytes they keep alive. It stops at code, which the whole program shares."""
    size, seen, pending = _OVERHEAD, set(), list(values)
    while pending and size <= MAX_BYTES:
        value = pending.pop()
        if id(value) in seen or isinstance(value, _SHARED):
            continue
        seen.add(id(value))
        if len(seen) > _OBJECTS_WEIGHED:
            return size + size * len(pending) // len(seen)
        size += value.__sizeof__() if type(value) in _BUILT_IN else _shallow_size(value)
        if type(value) is Written:  # it stands for a list of objects
            size += _A_VALUE * value.count(",")
        elif type(value) is FunctionType:  # but not its globals
            pending += value.__closure__, value.__defaults__
        elif type(value).__module__ == "numpy":  # a view keeps its whole array
            pending.append(getattr(value, "base", None))
        else:
            pending += gc.get_referents(value)
    return size


def _shallow_size(value: Any) -> int:
    """It runs none of the application's code, as `sys.getsizeof` might."""
    kind = type(value)
    if kind is memoryview or (kind.__module__ == "numpy" and hasattr(kind, "nbytes")):
        return int(value.nbytes)
    methods = (vars(base).get("__sizeof__") for base in kind.__mro__)
    return int(next(method for method in methods if type(method) is MethodDescriptorType)(value))
