"""The one server that a listener talks to, and the headers that pass between it and a client."""

from collections.abc import Mapping
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

CONNECT_WITHIN = 30.0  # seconds; how long an answer may take is left to the client
BUFFER = 1 << 20  # bytes
_OF_ONE_CONNECTION = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "host", "expect"}
)
OF_THE_BODY = ("content-length", "content-encoding")


class Upstream:
    """It follows no redirect, uses no proxy from the environment, and keeps no cookie."""

    def __init__(self, url: str) -> None:
        self.url = str(URL(url)).rstrip("/")
        self.path = URL(url).path.rstrip("/")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_WITHIN),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_line_size=1 << 16,
            max_field_size=1 << 16,
        )

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: Any, decompress: bool
    ) -> aiohttp.ClientResponse:
        """`target` is a path with its query, as the client wrote them."""
        url = URL(f"{self.url}/{target.removeprefix('/')}", encoded=True)
        return await self._session.request(
            method, url, headers=headers, data=body, allow_redirects=False, auto_decompress=decompress
        )

    async def close(self) -> None:
        await self._session.close()


def passed_on(headers: Mapping[str, str], *without: str) -> CIMultiDict[str]:
    dropped = {*without, *headers.get("Connection", "").lower().replace(" ", "").split(",")}
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in _OF_ONE_CONNECTION and lower not in dropped
        if not lower.startswith("x-tripcoil-")
    )
