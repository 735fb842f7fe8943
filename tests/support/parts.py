"""Real parts that a test may need. A missing one skips the test, and fails it in CI."""

import contextlib
import itertools
import os
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tripcoil"
_FIRST_PORT = 10_000 + os.getpid() % 22 * 1000  # test processes that run side by side keep apart
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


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


def free_port():
    """Below the range of outgoing connections, which could take it before its server starts."""
    for port in _PORTS:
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
