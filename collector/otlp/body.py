"""Reading a request's body within limits of size, memory and time."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from msgspec import Struct

from tripcoil.collector.errors import Malformed, Overloaded, TooLarge, TooSlow

_SLICE = 8 << 10  # deflate expands at most 1,032 times, so one slice cannot take much memory
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Limits(Struct, frozen=True):
    request_bytes: int = 64 << 20  # as sent, and again after decompression
    bytes_in_flight: int = 256 << 20
    requests_in_flight: int = 1024
    large_at_once: int = 1  # of one size; more only helps a server that waits for Kafka
    read_seconds: float = 30  # for a request to arrive
    queue_seconds: float = 1.5  # for its turn to come
    drain_seconds: float = 10  # for accepted requests to finish at shutdown


class InFlight(Struct):
    requests: int = 0
    bytes: int = 0


class Body:
    """A request's bytes, charged to the budget as they come, so that a slow sender holds only what it has sent."""

    def __init__(self, limits: Limits, in_flight: InFlight) -> None:
        self.size = 0
        self._limits, self._in_flight = limits, in_flight
        self._pieces: list[bytes] = []

    async def read(self, source: bytes | AsyncGenerator[bytes]) -> None:
        if isinstance(source, bytes):
            self._add(source)
            return
        try:
            async with aclosing(source), asyncio.timeout(self._limits.read_seconds):
                async for piece in source:
                    self._add(piece)
        except TimeoutError:
            raise TooSlow(f"the request did not arrive within {self._limits.read_seconds:g} s") from None

    def _add(self, piece: bytes) -> None:
        self.size += len(piece)
        self._in_flight.bytes += len(piece)
        check_size(self.size, self._limits)
        if self._in_flight.bytes > self._limits.bytes_in_flight:
            raise Overloaded("too many bytes are in flight")
        self._pieces.append(piece)

    def release(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def close(self) -> None:
        """At once, since a refusal's traceback may keep this object until the next garbage collection."""
        self._pieces = []
        self._in_flight.bytes -= self.size


def check_size(size: int, limits: Limits) -> None:
    if size > limits.request_bytes:
        raise TooLarge(
            f"a request may have {limits.request_bytes:,} bytes, also once decompressed; send smaller batches"
        )


async def inflated(pieces: AsyncIterator[bytes], limits: Limits) -> AsyncGenerator[bytes]:
    """Gzip or zlib data, a little at a time, so that a bomb is refused before it is in memory."""
    inflater, size = zlib.decompressobj(_GZIP_OR_ZLIB), 0
    async for piece in pieces:
        check_size(size := size + len(piece), limits)
        for start in range(0, len(piece), _SLICE):
            rest = piece[start : start + _SLICE]
            while rest:
                if inflater.eof:
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                try:
                    if plain := inflater.decompress(rest):
                        yield plain
                except zlib.error:
                    raise Malformed("the body is not valid gzip or deflate data") from None
                rest = inflater.unused_data
            if start % (16 * _SLICE) == 15 * _SLICE:
                await asyncio.sleep(0)
    if size and not inflater.eof:
        raise Malformed("the compressed body is cut off")
