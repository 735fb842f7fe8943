"""Reads trace files as steps. This is half of a replay's work, so for large files a second process does it."""

import gc
import logging
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from tripcoil.collector.files import read_batches
from tripcoil.collector.traffic_stats import TrafficStats
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Step
from tripcoil.tuning import TuningError

T = TypeVar("T")


class RequestSteps(Struct):
    """One request's steps. The last of these has none, and holds the warnings."""

    steps: list[list[Step]]  # as each policy reads them
    size: int  # bytes read from disk since the one before
    warnings: list[str] = []

    def __reduce__(self) -> tuple[object, ...]:
        return _decoded, (msgspec.msgpack.encode(self),)  # several times quicker than pickling each step


def _decoded(packed: bytes) -> RequestSteps:
    return msgspec.msgpack.decode(packed, type=RequestSteps)


def read_files(paths: Sequence[str], policies: Sequence[Policy]) -> Iterator[RequestSteps]:
    traffic, unreadable, complaint = TrafficStats(), 0, ""
    pieces: list[int] = []
    for batch in read_batches(paths, pieces.append):
        traffic.add(batch, policies[0], None)
        # The file's reader reports records that it could not decode. These are the ones with unreadable content.
        copies = [structs.replace(batch, rejected=0, complaint="") for _ in policies]
        yield RequestSteps([translate(*each, None) for each in zip(copies, policies, strict=True)], sum(pieces))
        pieces.clear()
        unreadable, complaint = unreadable + copies[0].rejected, complaint or copies[0].complaint
    left_out = unreadable and f"{unreadable:,} record(s) left out; the first because {complaint}"
    yield RequestSteps([[] for _ in policies], sum(pieces), [each for each in (traffic.warning(), left_out) if each])


def prefetch(make: Callable[[], Iterator[T]]) -> Iterator[T]:
    """Runs a generator in a second process. Its items, log records and exception arrive in order, by pickle."""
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
