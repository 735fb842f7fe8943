"""Work that may be long, as a generator that yields wherever it could pause. A server paces it; others finish it."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Job = Generator[None, None, T]


def finish(job: Job[T]) -> T:
    try:
        while True:
            next(job)
    except StopIteration as finished:
        result: T = finished.value
        return result
