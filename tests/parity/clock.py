"""Moves a server's wall clock forward, since it times each report by that clock."""

import struct
import time

_SITECUSTOMIZE = """
import mmap, time
from tripcoil.streams import host

with open({path!r}, "rb") as file:
    lead = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
time.time = lambda real=time.time: real() + lead[0]
host.OUTAGE = float("inf")  # or a jump of the clock is taken for downtime
"""


class ServerClock:
    """Start the server with `env`."""

    def __init__(self, folder):
        self._file, self._lead = folder / "lead", 0.0
        self._file.write_bytes(struct.pack("d", 0.0))
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(path=str(self._file)))
        self.env = {"PYTHONPATH": str(folder)}

    def now(self):
        return time.time() + self._lead

    def move_to(self, moment):
        self._lead = max(self._lead, moment - time.time())
        with self._file.open("r+b") as file:
            file.write(struct.pack("d", self._lead))
