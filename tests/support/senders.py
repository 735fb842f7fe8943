"""Clients that say how a server answered: OK, told when to retry, or something else."""

from contextlib import asynccontextmanager

import aiohttp
import grpc

from tests.otlp.conftest import METHODS
from tests.support.servers import OPERATOR_TOKEN

OK, HTTP_RETRY, GRPC_RETRY = "ok", "503 with Retry-After", "UNAVAILABLE with RetryInfo"
NO_ANSWER = "no answer"


class Senders:
    def __init__(self, server, http, channel, timeout):
        self._server, self._http, self._timeout = server, http, timeout
        self._export = channel.unary_unary(METHODS["traces"])

    async def by_http(self, body):
        url = f"{self._server.otlp_http}/v1/traces"
        return await self._request("POST", url, data=body, headers={"Content-Type": "application/x-protobuf"})

    async def by_grpc(self, body):
        try:
            await self._export(body, timeout=self._timeout)
        except grpc.aio.AioRpcError as error:
            told = b"google.rpc.RetryInfo" in dict(list(error.trailing_metadata() or ())).get(
                "grpc-status-details-bin", b""
            )
            return GRPC_RETRY if told and error.code() is grpc.StatusCode.UNAVAILABLE else NO_ANSWER
        return OK

    async def to_control(self, path, body=None):
        url, headers = self._server.control + path, {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
        return await self._request("POST" if body else "GET", url, json=body, headers=headers)

    async def _request(self, method, url, **options):
        try:
            async with self._http.request(method, url, **options) as response:
                await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return NO_ANSWER
        if response.status == 200:
            return OK
        return f"{response.status} {'with' if 'Retry-After' in response.headers else 'without'} Retry-After"


@asynccontextmanager
async def senders(server, timeout=60):
    """An answer that takes over `timeout` seconds is no answer."""
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(timeout)) as http,
        grpc.aio.insecure_channel(server.otlp_grpc) as channel,
    ):
        yield Senders(server, http, channel, timeout)
