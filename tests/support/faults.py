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
def full_disk(process):
    """Every write to a file fails, its log included. Unlike a small file system, this needs no privileges."""
    if not hasattr(resource, "prlimit"):
        missing("needs Linux, to limit the size of another process's files")
    before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)
