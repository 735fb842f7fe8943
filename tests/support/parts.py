"""Real parts that a test may need. A missing one skips the test, and fails it in CI."""

import atexit
import contextlib
import functools
import itertools
import os
import shutil
import socket
import time
from datetime import date
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tripcoil"
DAY = int(os.getenv("MATRIX_DAY") or date.today().toordinal())  # picks among the slow tests that take turns


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, how_to_get_it):
    return shutil.which(name) or missing(f"needs `{name}` on PATH: {how_to_get_it}")


def recorded(*path):
    """A path in the recorded runs, captures and scoring tools, which cannot be redistributed."""
    found = ROOT.parent.joinpath("shared", *path)
    return found if found.exists() else missing(f"needs recorded data that is not part of this repository: {found}")


@functools.cache
def _own_ports():
    """A range that no other test process uses, since this one keeps the range's first port."""
    for first in range(10_000, 32_000, 1000):
        with contextlib.suppress(OSError):
            atexit.register(socket.create_server(("127.0.0.1", first)).close)
            return itertools.cycle(range(first + 1, first + 1000))
    raise AssertionError("other test processes hold every range of ports")


def free_port():
    """Below the range of outgoing connections, which could take it before its server starts."""
    for port in _own_ports():
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("the ports cycle without end")


def eventually(check, timeout=30):
    """The first true value of `check`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.05)
    return value
