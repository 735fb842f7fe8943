"""Translates on a server's event loop, where a small request must not wait for the whole of a large one."""

import asyncio
from time import perf_counter
from typing import TypeVar

from tripcoil.collector.jobs import Job
from tripcoil.collector.otlp.line import STRETCH, give_way, turn_so_far
from tripcoil.collector.otlp.receiver import LARGE_RECORDS, records_in
from tripcoil.collector.precedence import Precedence
from tripcoil.collector.records import Batch
from tripcoil.collector.translate import translate, translating
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Step

T = TypeVar("T")


class Translator:
    """Requests that share a trace come out in the order that they went in."""

    def __init__(self) -> None:
        self._precedence = Precedence()

    async def translate(self, batch: Batch, policy: Policy, received: float) -> list[Step]:
        async with self._precedence.after_earlier({record.trace_id for record in batch.spans or batch.logs}):
            if records_in(batch) > LARGE_RECORDS:  # relating so many spans to each other is too long a stretch
                return await asyncio.to_thread(translate, batch, policy, received)
            return await paced(translating(batch, policy, received))


async def paced(job: Job[T]) -> T:
    """Finishes the job, and gives way after each stretch of work."""
    stretch = STRETCH - turn_so_far()  # the first includes what its request did just before, such as decoding
    try:
        while True:
            until = perf_counter() + stretch
            while perf_counter() < until:
                next(job)
            await give_way()
            stretch = STRETCH
    except StopIteration as finished:
        result: T = finished.value
        return result
