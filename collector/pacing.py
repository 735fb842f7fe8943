"""Translates on a server's event loop, where a small request must not wait for the whole of a large one."""

import asyncio
from time import perf_counter
from typing import TypeVar

from tripcoil.collector.jobs import Job
from tripcoil.collector.otlp.intake import LARGE_RECORDS, records_in
from tripcoil.collector.otlp.line import STRETCH, give_way
from tripcoil.collector.records import Batch
from tripcoil.collector.translate import translate, translating
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Step

T = TypeVar("T")


class Translator:
    """Requests that share a trace come out in the order that they went in."""

    def __init__(self) -> None:
        self._under_way: dict[asyncio.Event, set[str]] = {}  # the traces of each request, by its end

    async def translate(self, batch: Batch, policy: Policy, received: float) -> list[Step]:
        traces = {record.trace_id for record in batch.spans or batch.logs}
        earlier = [ended for ended, theirs in self._under_way.items() if not theirs.isdisjoint(traces)]
        self._under_way[own := asyncio.Event()] = traces
        try:
            for ended in earlier:
                await ended.wait()
            if records_in(batch) > LARGE_RECORDS:  # relating so many spans to each other is too long a stretch
                return await asyncio.to_thread(translate, batch, policy, received)
            return await paced(translating(batch, policy, received))
        finally:
            del self._under_way[own]
            own.set()


async def paced(job: Job[T]) -> T:
    """Finishes the job, and gives way after each stretch of work."""
    try:
        while True:
            until = perf_counter() + STRETCH
            while perf_counter() < until:
                next(job)
            await give_way()
    except StopIteration as finished:
        result: T = finished.value
        return result
