import asyncio
from contextlib import AsyncExitStack

import aiohttp
import grpc
import pytest

from tripcoil.collector.errors import Unauthorized
from tripcoil.collector.otlp.body import Limits
from tripcoil.collector.otlp.listen import listen
from tripcoil.collector.otlp.receiver import Receiver

METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}


class Listeners:
    """Both listeners on loopback, around a receiver that keeps what it is given, and a client for each."""

    def __init__(self, token, limits):
        self.token, self.batches, self.grants, self.errors = token, [], [], []
        self.active_commands = asyncio.Event()
        self.active_commands.set()
        self.receiver = Receiver(self.accept, self.authorize, limits)
        self.servers = AsyncExitStack()

    def authorize(self, token):
        if token != self.token:
            raise Unauthorized("wrong token")
        return f"grant for {token}"

    async def accept(self, batch, grant):
        await self.active_commands.wait()
        if self.errors:
            raise self.errors.pop()
        self.batches.append(batch)
        self.grants.append(grant)

    async def start(self, clients, tls):
        anywhere = ("127.0.0.1", 0)
        self.at = await self.servers.enter_async_context(listen(self.receiver, http=anywhere, grpc=anywhere, tls=tls))
        self.url, self.target = f"http://127.0.0.1:{self.at.http[1]}", f"127.0.0.1:{self.at.grpc[1]}"
        self.session = await clients.enter_async_context(aiohttp.ClientSession())
        self.channel = await clients.enter_async_context(grpc.aio.insecure_channel(self.target))

    @property
    def spans(self):
        return [span for batch in self.batches for span in batch.spans]

    async def post(self, body, path="/v1/traces", content_type="application/x-protobuf", **headers):
        headers = {"Content-Type": content_type} | {key.replace("_", "-"): text for key, text in headers.items()}
        response = await self.session.post(self.url + path, data=body, headers=headers)
        response.body = await response.read()
        return response

    def call(self, body, signal="traces", **options):
        return self.channel.unary_unary(METHODS[signal])(body, **options)

    async def until(self, check):
        async with asyncio.timeout(20):
            while not check():  # noqa: ASYNC110
                await asyncio.sleep(0.005)


@pytest.fixture
async def receiver():
    async with AsyncExitStack() as stack:

        async def start(token=None, tls=None, **limits):
            started = Listeners(token, Limits(**limits))
            stack.push_async_callback(started.servers.aclose)
            await started.start(stack, tls)
            return started

        yield start
