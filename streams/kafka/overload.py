"""When a partition has more than it can judge, and whose spans the collectors should then refuse.

A processor says so in the metadata of the offsets that it commits, which `admission.py` reads.
"""

import heapq
import sys
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from xxhash import xxh32_intdigest

from tripcoil.streams.kafka.fair_queue import FairQueue, Lane

SWAMPED = 10  # times the bound, by when refusing a sender's busiest sessions has plainly not been enough
MAX_KEYS_NAMED = 32  # of one sender; with more, the sender itself is named
MAX_NAMED = 300  # brokers keep 4 KB of metadata by default


class Report(Struct):
    at: float
    read: int  # the offset up to which the partition has been read
    refused: list[int] = []  # marks of keys, traces and senders


def key_mark(key: str) -> int:
    return xxh32_intdigest(key.encode(errors="replace"), seed=1)


def sender_mark(sender: str) -> int:
    return xxh32_intdigest(sender.encode(errors="replace"), seed=2)


class Strain:
    """Counts only the ground lost while at work, so that a backlog left by a restart or a failover refuses nobody."""

    def __init__(self, bound: int, since: float, inherited: int) -> None:
        self._bound = bound
        self._since = since
        self._inherited = inherited  # steps in the queue that are excused; it shrinks as the queue does
        self._fewest_unread = sys.maxsize
        self._records_lost = 0
        self._steps_a_record = 0.0  # of late

    def queued(self, items: list[tuple[str, Any]]) -> None:
        self._steps_a_record += (len(items) - self._steps_a_record) / 8
        if items and getattr(items[-1][1], "received", 0.0) < self._since:
            self._inherited += len(items)

    def judged(self, queue: FairQueue) -> None:
        self._inherited = min(self._inherited, queue.steps)

    def left_unread(self, records: int) -> None:
        self._fewest_unread = min(self._fewest_unread, records)
        self._records_lost = records - self._fewest_unread

    def refused(self, queue: FairQueue) -> list[int]:
        """The senders or sessions with the longest queues, if the partition is overloaded."""
        lost = queue.steps - self._inherited + self._records_lost * self._steps_a_record
        if lost <= self._bound:
            return []
        lanes = heapq.nlargest(MAX_NAMED, queue.lanes.values(), key=lambda lane: lane.steps)
        longest = [lane for lane in lanes if 2 * lane.steps >= lanes[0].steps]
        return [mark for lane in longest for mark in _marks(lane, lost > SWAMPED * self._bound)][:MAX_NAMED]


def _marks(lane: Lane, swamped: bool) -> Iterator[int]:
    most = max(lane.keys.values(), default=0)
    busiest = [key for key, steps in lane.keys.items() if 2 * steps >= most]
    if swamped or not 0 < len(busiest) <= MAX_KEYS_NAMED:
        yield sender_mark(lane.sender)
    for key in busiest[:MAX_KEYS_NAMED]:
        yield key_mark(key)
        yield key_mark(lane.traces[key])  # all that a collector knows of steps that go by the linker
