"""Time as one partition's log tells it."""

from typing import Any

from tripcoil.streams.host import OUTAGE
from tripcoil.streams.kafka.formats import RecordBatch


class LogClock:
    def __init__(self) -> None:
        self.latest = 0.0  # the time of any batch
        self.gap = 0.0, 0.0  # when the last outage began and ended
        self._watermark = 0.0  # the time of the last watermark from a collector
        self._linked: dict[int, float] = {}  # the same from each linker partition
        self._second = 0

    def follow(self, batch: RecordBatch[Any]) -> None:
        if batch.time > self.latest:
            if self.latest and batch.time - self.latest > OUTAGE:
                self.gap = self.latest, batch.time
            self.latest = batch.time
        if batch.linked:
            self._linked |= dict.fromkeys(batch.linked, batch.time)
        elif not batch.items:
            self._watermark = batch.time

    def new_second(self, linkers: int) -> float | None:
        """Once in each second, the time up to which the collectors and so many linker partitions have sent all."""
        now = min([self._watermark, *(self._linked.get(partition, 0.0) for partition in range(linkers))])
        if not now > 0 or int(now) == self._second:
            return None
        self._second = int(now)
        return now
