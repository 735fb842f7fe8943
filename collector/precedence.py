"""Keeps related work in order on an event loop, while unrelated work may overtake it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Precedence:
    def __init__(self) -> None:
        self._under_way: dict[asyncio.Event, set[str]] = {}  # the keys of each piece of work, by its end

    @asynccontextmanager
    async def after_earlier(self, keys: set[str]) -> AsyncIterator[None]:
        """Waits for the end of all work that came earlier and shares a key."""
        earlier = [ended for ended, theirs in self._under_way.items() if not theirs.isdisjoint(keys)]
        self._under_way[own := asyncio.Event()] = keys
        try:
            for ended in earlier:
                await ended.wait()
            yield
        finally:
            del self._under_way[own]
            own.set()
