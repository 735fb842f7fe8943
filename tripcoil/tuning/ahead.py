"""Runs a generator in a second process, so that it works while its items are being used."""

import gc
import logging
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, TypeVar

from tripcoil.tuning.errors import TuningError

T = TypeVar("T")


def ahead(make: Callable[[], Iterator[T]]) -> Iterator[T]:
    """Its items, log records and exception arrive in order. All of them, and `make`, must be able to be pickled."""
    context = multiprocessing.get_context("spawn")  # a fork would copy the locks of the progress bar's thread
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_send_all, args=(make, theirs, gc.get_threshold()[0]), daemon=True)
    with closing(theirs):
        process.start()
    try:
        while (message := ours.recv()) is not None:
            if isinstance(message, Exception):
                raise message
            if isinstance(message, logging.LogRecord):
                logging.getLogger(message.name).handle(message)
            else:
                yield message
    except (EOFError, OSError):
        raise TuningError("the process that reads the files was killed; it may have run out of memory") from None
    finally:
        process.kill()
        process.join()
        ours.close()


def _send_all(make: Callable[[], Iterator[Any]], pipe: Connection, gc_threshold: int) -> None:
    gc.set_threshold(gc_threshold)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process hears it too, and ends this one
    logging.getLogger().addHandler(QueueHandler(SimpleNamespace(put_nowait=pipe.send)))
    with suppress(BrokenPipeError):
        try:
            for item in make():
                pipe.send(item)
            pipe.send(None)
        except Exception as error:
            pipe.send(error)
