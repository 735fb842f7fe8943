"""Faults to put a real process through, each for the length of a `with`."""

import resource
import signal
from contextlib import contextmanager, suppress

from tests.support.parts import missing


@contextmanager
def frozen(process):
    """Its connections stay open, and nothing comes over them."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextmanager
def full_disk(process, room=0):
    """Writes fail past `room` bytes of any file, its log included. Unlike a small disk, this needs no privileges."""
    if not hasattr(resource, "prlimit"):
        missing("needs Linux, to limit the size of another process's files")
    before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)
