"""What a policy would have done to past runs, why, and which policy would do better."""

from collections.abc import Callable

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], Advance]  # begins a piece of work: its name, and its size if that is known


class TuningError(ValueError):
    """Input that the user must mend. The message names the cause."""


def silently(work: str, size: int | None) -> Advance:
    return lambda done: None
