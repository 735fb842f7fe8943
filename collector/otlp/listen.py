"""Starts and stops the OTLP listeners."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from grpc import ServerCredentials, ssl_server_credentials
from msgspec import Struct

from tripcoil.collector.errors import CannotListen
from tripcoil.collector.otlp.grpc import serve as serve_grpc
from tripcoil.collector.otlp.http import serve as serve_http
from tripcoil.collector.otlp.receiver import Receiver

Address = tuple[str, int]

_LARGE_REQUEST = 16 << 20  # bytes


class Tls(Struct, frozen=True):
    """PEM files. With `client_ca`, senders must show a certificate that it signed."""

    certificate: Path
    key: Path
    client_ca: Path | None = None

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")  # never prompt for a password
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            files = ", ".join(str(file) for file in (self.certificate, self.key, self.client_ca) if file)
            raise CannotListen(
                f"TLS needs a PEM certificate and its unencrypted key, but {files} gave: {error.strerror}"
            ) from None
        return context

    def grpc_credentials(self) -> ServerCredentials:
        pair = self.key.read_bytes(), self.certificate.read_bytes()
        roots = self.client_ca.read_bytes() if self.client_ca else None
        return ssl_server_credentials([pair], roots, require_client_auth=roots is not None)


class Listening(Struct, frozen=True):
    http: Address | None
    grpc: Address | None


@asynccontextmanager
async def listen(
    receiver: Receiver[Any], *, http: Address | None = None, grpc: Address | None = None, tls: Tls | None = None
) -> AsyncIterator[Listening]:
    """Gives the bound addresses, so port 0 works. On exit, requests under way are finished and answered."""
    _keep_freed_memory()
    context = tls.ssl_context() if tls else None
    async with AsyncExitStack() as stack:
        if http:
            http = await _start(stack, serve_http(receiver, *http, context), "HTTP", http)
        if grpc:
            grpc = await _start(
                stack, serve_grpc(receiver, *grpc, tls.grpc_credentials() if tls else None), "gRPC", grpc
            )
        stack.push_async_callback(receiver.drain)
        yield Listening(http, grpc)


def _keep_freed_memory() -> None:
    """Frees one large block, after which glibc keeps that much for reuse. Large requests then need no fresh pages."""
    bytes(_LARGE_REQUEST)


async def _start(stack: AsyncExitStack, server: AbstractAsyncContextManager[int], name: str, at: Address) -> Address:
    host, port = at
    try:
        return host, await stack.enter_async_context(server)
    except (OSError, OverflowError, RuntimeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise CannotListen(f"cannot listen for OTLP over {name} on {host}:{port}: {cause}") from None
