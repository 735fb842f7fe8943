"""Runs jobs on every core. A job is a generator, whose items are sent back as it makes them."""

import gc
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import Any, Self, TypeVar

from tripcoil.tuning import TuningError

T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Jobs, items, log records and exceptions travel by pickle. With a count of 1, jobs run in this process."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._processes: dict[Connection, BaseProcess] = {}
        self._logged: set[str] = set()

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("spawn")  # a fork would copy the locks of the progress bar's thread
        for _ in range(self.count if self.count > 1 else 0):
            ours, theirs = context.Pipe()
            with closing(theirs):
                process = context.Process(target=_work, args=(theirs, gc.get_threshold()[0]), daemon=True)
                process.start()
            self._processes[ours] = process
        return self

    def __exit__(self, *_: object) -> None:
        for pipe, process in self._processes.items():
            process.kill()
            process.join()
            pipe.close()

    def run(self, jobs: Iterable[Callable[[], Iterator[T]]]) -> Iterator[T]:
        """Each job's items in order, mixed with those of the others. No item may be None."""
        waiting, idle, busy = list(jobs)[::-1], list(self._processes), list[Connection]()
        while waiting and not idle:
            yield from waiting.pop()()
        while waiting or busy:
            try:
                while waiting and idle:
                    busy.append(idle.pop())
                    busy[-1].send(waiting.pop())
                ready = wait(busy)
                messages = [(pipe, pipe.recv()) for pipe in busy if pipe in ready]
            except (EOFError, OSError):
                raise TuningError("a process that helps was killed; it may have run out of memory") from None
            for pipe, message in messages:
                if message is None:
                    busy.remove(pipe)
                    idle.append(pipe)
                elif isinstance(message, Exception):
                    raise message
                elif not isinstance(message, logging.LogRecord):
                    yield message
                elif message.getMessage() not in self._logged:  # each process may have the same to say
                    self._logged.add(message.getMessage())
                    logging.getLogger(message.name).handle(message)


def _work(pipe: Connection, gc_threshold: int) -> None:
    gc.set_threshold(gc_threshold)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process hears it too, and ends this one
    logging.getLogger().addHandler(QueueHandler(SimpleNamespace(put_nowait=pipe.send)))
    with suppress(EOFError, ConnectionError):
        while True:
            job: Callable[[], Iterator[Any]] = pipe.recv()
            try:
                for item in job():
                    pipe.send(item)
                pipe.send(None)
            except Exception as error:
                pipe.send(error)
