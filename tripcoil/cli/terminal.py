"""Output that people read. Text from traces and files must never act on their terminal."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import typer

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object) -> str:
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def one_line(text: object) -> str:
    return " ".join(inert(text).split())


def aligned(rows: Sequence[Sequence[str]], gap: int) -> list[str]:
    """A line for each row, with its cells in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(" " * gap).join(map(str.ljust, row, widths)).rstrip() for row in rows]


def warn(news: object) -> None:
    print(f"tripcoil: {one_line(news)}", file=sys.stderr)


def fail(problem: object) -> NoReturn:
    print(f"tripcoil: {inert(problem)}", file=sys.stderr)
    raise typer.Exit(2)


@contextmanager
def failing_on(*expected: type[Exception]) -> Iterator[None]:
    """These errors are the user's to fix, and get a sentence instead of a traceback."""
    try:
        yield
    except expected as error:
        fail(error)


def show_log(form: str = "tripcoil: %(message)s") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_InertFormatter(form))
    handler.addFilter(_Repeats())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("tripcoil").setLevel(logging.INFO)


class _Repeats(logging.Filter):
    """A Kafka client that has lost its broker warns a hundred times a second, so each warning is shown now and then."""

    EVERY = 10.0

    def __init__(self) -> None:
        self._shown: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        line = record.pathname, record.lineno
        if record.name.startswith(("aiokafka", "tripcoil.streams.kafka.clients")):
            if record.created < self._shown.get(line, 0.0) + self.EVERY:
                return False
            self._shown[line] = record.created
        return True


class _InertFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))
