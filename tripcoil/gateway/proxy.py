"""The gateway's listeners: who may use one, and which requests are read."""

import hmac
import ipaddress
import logging
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from tripcoil.detectors.command import MARKER
from tripcoil.gateway.answer import error
from tripcoil.gateway.apis import Api, api_at
from tripcoil.gateway.conversations import Conversations
from tripcoil.gateway.exchange import Exchange
from tripcoil.gateway.identity import Identity
from tripcoil.gateway.request import ModelRequest
from tripcoil.gateway.upstream import BUFFER, Upstream, passed_on

MAX_BODY = 64 << 20  # bytes of a request to a model
_FINISH_WITHIN = 5.0  # seconds for which requests may go on when the gateway is ended

log = logging.getLogger("tripcoil")


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


@asynccontextmanager
async def listen(
    conversations: Conversations,
    upstream: str,
    host: str = "127.0.0.1",
    port: int = 0,
    token: str = "",
    workflow: str = "",
) -> AsyncIterator[int]:
    """Gives the port, so that 0 works. Off loopback, every request must have the token."""
    if not (token or _is_loopback(host)):
        raise ValueError("listening on an address other than loopback needs an agent token: set TRIPCOIL_AGENT_TOKEN")
    proxy = _Proxy(conversations, Upstream(upstream), token, _is_loopback(host), workflow)
    quiet = logging.Logger("tripcoil.gateway", logging.CRITICAL)  # aiohttp quotes a bad request, which may hold a key
    server = web.Server(
        proxy.handle,
        handler_cancellation=True,
        access_log=None,
        logger=quiet,
        auto_decompress=False,
        read_bufsize=BUFFER,
        max_field_size=1 << 16,
    )
    runner = web.ServerRunner(server, shutdown_timeout=_FINISH_WITHIN)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=2048).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
        await proxy.upstream.close()


class _Proxy:
    def __init__(
        self, conversations: Conversations, upstream: Upstream, token: str, on_loopback: bool, workflow: str
    ) -> None:
        self._conversations, self.upstream, self._workflow = conversations, upstream, workflow
        self._token, self._on_loopback = token.encode(), on_loopback

    async def handle(self, client: web.BaseRequest) -> web.StreamResponse:
        api = api_at(self.upstream.path + client.path) if client.method == "POST" else None
        try:
            self._check(client)
            if client.headers.get("Expect", "").lower() == "100-continue" and client.transport:
                client.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            return await (self._guard(client, api) if api else self._pass(client))
        except Refused as refused:
            status, message = refused.status, refused.message
        except (aiohttp.ClientError, OSError) as problem:  # whose text may quote a URL with a key in it
            status, message = 502, f"the upstream did not answer ({type(problem).__name__})"
        except Exception:
            log.exception("the gateway failed")
            status, message = 500, "the gateway failed; its log says why"
        if client.writer.output_size and client.transport:
            client.transport.close()  # the client must not take half an answer for a whole one
        return error(api or Api, status, "tripcoil_gateway", f"{MARKER} {message}", {})

    def _check(self, client: web.BaseRequest) -> None:
        headers = client.headers
        given = headers.get("x-tripcoil-token") or headers.get("Proxy-Authorization", "").removeprefix("Bearer ")
        if not (self._token and hmac.compare_digest(given.encode(errors="replace"), self._token)):
            if not self._on_loopback:
                raise Refused(401, "this gateway needs the agent token, in the header x-tripcoil-token")
            if not _is_loopback(client.host.rpartition(":")[0].strip("[]") or client.host):  # as after DNS rebinding
                raise Refused(403, "the Host header must name loopback, unless x-tripcoil-token has the agent token")
        if headers.get("Upgrade", "").lower() == "websocket":
            raise Refused(426, "the gateway does not carry WebSockets; use HTTP")

    async def _guard(self, client: web.BaseRequest, api: type[Api]) -> web.StreamResponse:
        request = ModelRequest(api, client.path, await _body(client))
        identity = Identity.of(client.headers, self._workflow, client.query.get("key", ""))
        conversation = await self._conversations.read(request, identity)
        return await Exchange(client, request, conversation, self._conversations, self.upstream).run()

    async def _pass(self, client: web.BaseRequest) -> web.StreamResponse:
        target, body = client.rel_url.raw_path_qs, client.content if client.body_exists else None
        async with await self.upstream.send(client.method, target, passed_on(client.headers), body, False) as reply:
            response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=passed_on(reply.headers))
            await response.prepare(client)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response


async def _body(client: web.BaseRequest) -> bytes:
    chunks, size = [], 0
    while size <= MAX_BODY and (chunk := await client.content.readany()):
        chunks.append(chunk)
        size += len(chunk)
    body, encoding = b"".join(chunks), client.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise Refused(415, "the gateway reads requests that are plain, gzip or deflate; turn other compression off")
    if encoding != "identity" and size <= MAX_BODY:
        try:
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_BODY + 1)
        except zlib.error:
            raise Refused(400, f"the request's body is not valid {encoding}") from None
    if len(body) > MAX_BODY:
        raise Refused(413, f"the request is over {MAX_BODY >> 20} MiB")
    return body


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
