"""A dict with a limit on its size. State that is stored needs plain dicts, so it cannot use a cache class."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def put(entries: dict[K, V], key: K, value: V, most: int) -> None:
    """Sets the key as the newest, and drops the oldest if there are more than `most`."""
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > most:
        del entries[next(iter(entries))]
