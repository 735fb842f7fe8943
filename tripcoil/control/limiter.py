"""Limits control requests as OTLP requests are limited: in size, memory and time, and by taking turns."""

import asyncio
from collections.abc import AsyncGenerator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tripcoil.collector.admission import RequestQueues
from tripcoil.collector.errors import Malformed, Overloaded
from tripcoil.collector.otlp.body import Body, InFlight, Limits

LIMITS = Limits(bytes_in_flight=64 << 20, queue_seconds=1.0)
SMALL = 16 << 10  # claims and overrides, which get in however much else is in flight


class RequestLimiter:
    def __init__(self) -> None:
        self._in_flight = InFlight()
        self._queues = RequestQueues(LIMITS.queue_seconds)

    async def wait_for_turn(self, request: web.Request, size: int = 0) -> None:
        """Each route has its own queues, so that reports cannot crowd out claims."""
        async with self._queues.turn((request.headers.get("Authorization"), request.match_info.route), size):
            await asyncio.sleep(0)

    async def read(self, request: web.Request) -> bytes:
        """Returns when it is the request's turn."""
        small = 0 < (request.content_length or 0) <= SMALL and "Content-Encoding" not in request.headers
        in_flight = InFlight() if small else self._in_flight
        if in_flight.bytes > LIMITS.bytes_in_flight * 3 // 4:
            raise Overloaded("too many bytes are in flight")
        body = Body(LIMITS, in_flight)
        try:
            await body.read(_pieces(request))
            await self.wait_for_turn(request, body.size)
            return body.release()
        finally:
            body.close()


async def _pieces(request: web.Request) -> AsyncGenerator[bytes]:
    size, most = 0, request.client_max_size
    try:
        while piece := await request.content.readany():
            if (size := size + len(piece)) > most:
                raise web.HTTPRequestEntityTooLarge(most, size, text=f"this request may have {most:,} bytes")
            yield piece
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Malformed("the body is cut off or badly encoded") from None
