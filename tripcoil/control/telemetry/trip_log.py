"""Picks the trips out of an outbox, and logs each as a line of JSON."""

import contextlib
import json
import os
import queue
import threading
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
from prometheus_client import Counter

from tripcoil.detectors.command import Action, Command
from tripcoil.streams.events import is_echo
from tripcoil.streams.history import Issued
from tripcoil.streams.stage import Outbox

MAX_WAITING = 10_000


def own_commands(out: Outbox) -> Iterator[Issued]:
    """The commands that were put in force, each once. History also has those that a check only predicted."""
    if out.commands:
        for entry in out.history:
            if isinstance(entry, Issued) and not is_echo(entry.command, entry.step):
                yield entry


def trips(out: Outbox) -> Iterator[Issued]:
    """The commands that rules issued: not releases, and not overrides."""
    for issued in own_commands(out):
        if issued.command.action is not Action.RELEASE and not issued.command.is_override:
            yield issued


class TripLog:
    """A thread writes the lines, so that a slow reader delays no verdict."""

    def __init__(self, descriptor: int, deliveries: Counter) -> None:
        self._descriptor = descriptor
        self._sent, self._dropped = (deliveries.labels("log", result) for result in ("sent", "dropped"))
        self._waiting: queue.Queue[tuple[datetime, Command] | None] = queue.Queue(MAX_WAITING)
        self._thread = threading.Thread(target=self._write, name="tripcoil-trip-log", daemon=True)
        self._thread.start()

    def __call__(self, out: Outbox) -> None:
        for issued in trips(out):
            try:
                self._waiting.put_nowait((datetime.now(UTC), issued.command))
            except queue.Full:
                self._dropped.inc()

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(None)
        self._thread.join(1)

    def _write(self) -> None:
        while trip := self._waiting.get():
            try:
                os.write(self._descriptor, _line(*trip))  # with no buffer, whose lock could hang the exit
                self._sent.inc()
            except OSError:
                self._dropped.inc()


def _line(at: datetime, command: Command) -> bytes:
    level = "warning" if command.action.halts and not command.shadow else "info"
    fields = {"time": at, "level": level, "event": "trip", **msgspec.to_builtins(command)}
    del fields["message"]  # it is for the model, and log stores give that name a meaning of their own
    # ASCII only, so that no text from a trace can act on a terminal.
    return json.dumps(msgspec.to_builtins(fields), separators=(",", ":")).encode() + b"\n"
