"""An HTTP listener that hangs up on peers who send no request or read no answer. aiohttp would wait for ever."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

_IDLE_SECONDS = 120  # longer than the 90 s after which Go's client closes, so that we do not close under a request


@asynccontextmanager
async def serve_app(
    app: web.Application, host: str, port: int, tls: ssl.SSLContext | None, timeout: float, **options: Any
) -> AsyncIterator[int]:
    """Yields the bound port. Peers that stall for `timeout` seconds are dropped. `options` go to the runner."""
    loop = asyncio.get_running_loop()
    awaiting_headers: dict[object, asyncio.TimerHandle] = {}

    def make_request(message: Any, payload: Any, connection: web.RequestHandler, *rest: Any) -> web.BaseRequest:
        if timer := awaiting_headers.pop(connection, None):
            timer.cancel()
        return request_factory(message, payload, connection, *rest)

    def connect() -> web.RequestHandler:
        connection = server()
        awaiting_headers[connection] = loop.call_later(timeout, hang_up, connection)
        return connection

    def hang_up(connection: web.RequestHandler) -> None:
        del awaiting_headers[connection]
        connection.force_close()

    runner = web.AppRunner(app, access_log=None, keepalive_timeout=_IDLE_SECONDS, shutdown_timeout=0.5, **options)
    await runner.setup()
    assert runner.server
    server = runner.server
    request_factory, server.request_factory = server.request_factory, make_request  # cheaper than a middleware
    sweeper = asyncio.create_task(_drop_stalled_readers(server, timeout))
    try:
        listener = await loop.create_server(connect, host, port, ssl=tls, backlog=2048)
        try:
            yield listener.sockets[0].getsockname()[1]
        finally:
            listener.close()
    finally:
        sweeper.cancel()
        await runner.cleanup()
        for timer in awaiting_headers.values():
            timer.cancel()


async def _drop_stalled_readers(server: web.Server, timeout: float) -> None:
    unsent: dict[asyncio.Transport, int] = {}
    while True:
        await asyncio.sleep(timeout / 2)
        transports = [connection.transport for connection in server.connections if connection.transport]
        before, unsent = unsent, {each: size for each in transports if (size := each.get_write_buffer_size())}
        for transport, size in unsent.items():
            if before.get(transport) == size:
                transport.abort()
