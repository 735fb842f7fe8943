"""How long work tells a progress bar of itself."""

from collections.abc import Callable

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], Advance]  # begins a piece of work: its name, and its size if that is known


def silently(work: str, size: int | None) -> Advance:
    return lambda done: None
