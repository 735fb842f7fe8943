"""Bounds the bytes of arguments and results that a Guard keeps alive for later."""

import gc
import sys
from collections import deque
from collections.abc import Callable
from types import FunctionType, ModuleType

MAX_BYTES = 64 << 20
_OBJECTS_WEIGHED = 100_000
_OVERHEAD = 400  # of an entry here, with the record that it belongs to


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
        if id(value) in seen or isinstance(value, type | ModuleType | FunctionType):
            continue
        seen.add(id(value))
        if len(seen) > _OBJECTS_WEIGHED:
            return size + size * len(pending) // len(seen)
        is_array = type(value) is memoryview or hasattr(type(value), "__array_interface__")
        size += value.nbytes if is_array else sys.getsizeof(value, 0)  # type: ignore[attr-defined]
        pending += gc.get_referents(value)
    return size
