"""Time as one partition's log tells it."""

from typing import Any

from tripcoil.streams.host import OUTAGE
from tripcoil.streams.kafka.formats import Pack


class LogClock:
    def __init__(self) -> None:
        self.latest = 0.0  # the time of any pack
        self.gap = 0.0, 0.0  # when the last outage began and ended
        self._pulsed = 0.0  # the time of the last pulse from a collector
        self._linked: dict[int, float] = {}  # the same from each linker partition
        self._second = 0

    def follow(self, pack: Pack[Any]) -> None:
        if pack.time > self.latest:
            if self.latest and pack.time - self.latest > OUTAGE:
                self.gap = self.latest, pack.time
            self.latest = pack.time
        if pack.linked:
            self._linked |= dict.fromkeys(pack.linked, pack.time)
        elif not pack.items:
            self._pulsed = pack.time

    def new_second(self, linkers: int) -> float | None:
        """Once in each second, the time up to which the collectors and so many linker partitions have sent all."""
        now = min([self._pulsed, *(self._linked.get(partition, 0.0) for partition in range(linkers))])
        if not now > 0 or int(now) == self._second:
            return None
        self._second = int(now)
        return now
