"""Works out the fix for a false alarm between other requests, for the console and the webhook."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from msgspec import Struct

from tripcoil.collector.time_slices import run_in_slices
from tripcoil.detectors.bounded import put
from tripcoil.detectors.command import Command
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.streams.fixes import Fix, find_fix
from tripcoil.streams.history import Label
from tripcoil.streams.view import View

_KEPT_TIMES_AS_LONG = 50  # as it took to find, since an open page asks again and again
_REMEMBERED = 64
log = logging.getLogger(__name__)


class _Search(Struct):
    policy: Policy
    task: asyncio.Task[Fix | None]
    fresh_until: float = math.inf

    def keep(self, took: float) -> None:
        self.fresh_until = time.monotonic() + took * _KEPT_TIMES_AS_LONG


class FalseAlarms:
    def __init__(self, view: View, compiled: CompiledPolicy, encoder: Encoder | None) -> None:
        self._view, self._compiled, self._encoder = view, compiled, encoder
        self._searches: dict[str, _Search] = {}
        self._one_at_a_time = asyncio.Lock()
        self._posting: set[asyncio.Task[None]] = set()
        self.announce: Callable[[Command, Label, Fix], None] | None = None

    async def fix_for(self, session: str) -> Fix | None:
        """The search goes on if the caller stops waiting."""
        policy, search = self._compiled.policy, self._searches.get(session)
        if search is None or search.policy is not policy or search.fresh_until < time.monotonic():
            search, began = _Search(policy, asyncio.create_task(self._search(session, policy))), time.monotonic()
            search.task.add_done_callback(lambda _: search.keep(time.monotonic() - began))
            put(self._searches, session, search, _REMEMBERED)
        return await asyncio.shield(search.task)

    def forget(self) -> None:
        self._searches.clear()

    def after_verdict(self, label: Label, earlier: Label | None) -> None:
        self.forget()  # an effect counts labels
        if self.announce and label.label == "healthy" and not (earlier and earlier.label == "healthy"):
            self._posting.add(task := asyncio.create_task(self._post(label)))
            task.add_done_callback(self._posting.discard)

    async def _search(self, session: str, policy: Policy) -> Fix | None:
        def label_of(other: str) -> str | None:
            return given.label if (given := history.label(other)) else None

        async with self._one_at_a_time:
            history = self._view.history
            return await run_in_slices(find_fix(history, session, policy, self._encoder, history, label_of))

    async def _post(self, label: Label) -> None:
        try:
            fix = await self.fix_for(label.key)
            halt = self._view.history.last_trip(label.key)  # only now, since it may have been erased meanwhile
            if fix and halt and self.announce:
                self.announce(halt.command, label, fix)
        except Exception:
            log.exception("could not work out the fix for a false alarm")
