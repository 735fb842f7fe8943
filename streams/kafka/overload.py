"""When a partition has more than it can judge, and whose spans the collectors should then refuse.

A processor says so in the metadata of the offsets that it commits, which `backpressure.py` reads.
"""

import heapq
import sys
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from xxhash import xxh32_intdigest

from tripcoil.streams.kafka.fair_queue import FairQueue, TenantQueue

SEVERE = 10  # times the bound, by when refusing a sender's busiest sessions has plainly not been enough
MAX_KEYS_NAMED = 32  # of one sender; with more, the sender itself is named
MAX_NAMED = 300  # brokers keep 4 KB of metadata by default


class BacklogReport(Struct):
    at: float
    read: int  # the offset up to which the partition has been read
    refused: list[int] = []  # marks of keys, traces and senders


def key_hash(key: str) -> int:
    return xxh32_intdigest(key.encode(errors="replace"), seed=1)


def sender_hash(sender: str) -> int:
    return xxh32_intdigest(sender.encode(errors="replace"), seed=2)


class BacklogMonitor:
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
        queues = heapq.nlargest(MAX_NAMED, queue.queues.values(), key=lambda tenant_queue: tenant_queue.steps)
        longest = [tenant_queue for tenant_queue in queues if 2 * tenant_queue.steps >= queues[0].steps]
        return [mark for tenant_queue in longest for mark in _hashes(tenant_queue, lost > SEVERE * self._bound)][
            :MAX_NAMED
        ]


def _hashes(tenant_queue: TenantQueue, severe: bool) -> Iterator[int]:
    most = max(tenant_queue.keys.values(), default=0)
    busiest = [key for key, steps in tenant_queue.keys.items() if 2 * steps >= most]
    if severe or not 0 < len(busiest) <= MAX_KEYS_NAMED:
        yield sender_hash(tenant_queue.sender)
    for key in busiest[:MAX_KEYS_NAMED]:
        yield key_hash(key)
        yield key_hash(tenant_queue.traces[key])  # all that a collector knows of steps that go by the linker
