"""Requests to the control API. They go through no proxy and follow no redirect, since they carry a token."""

import contextlib
import os
import socket
import ssl
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakSet

import msgspec
import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError, SSLError

from tripcoil.guard import tracing

T = TypeVar("T")
TIMEOUT = 3.0
_MAX_IDLE = 32
_MAX_ANSWER = 256 << 20


class Unreachable(Exception):
    """No answer came, and asking again may help."""


class TimedOut(Unreachable):
    pass


class Rejected(Unreachable):
    """The server answered no."""


class Client:
    def __init__(self, url: str, token: str | None, tls: ssl.SSLContext | None) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError("a server's address looks like http://HOST:4319, https://HOST:4319 or kafka://HOST:9092")
        if tls and parts.scheme != "https":
            raise ValueError("tls= needs an https:// address")
        token = (token or os.environ.get("TRIPCOIL_AGENT_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the agent token holds characters that no token has")
        self._url, self._prefix = parts.geturl(), parts.path.rstrip("/")
        self._tls = {"ssl_context": tls or ssl.create_default_context()} if parts.scheme == "https" else {}
        self._headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {token}"} if token else {})}
        self.reset()

    def reset(self) -> None:
        """Starts with no connections, as a forked child must."""
        self._pool: Any = urllib3.connection_from_url(self._url, maxsize=_MAX_IDLE, retries=False, **self._tls)
        connections: WeakSet[Any] = WeakSet()

        class Connection(self._pool.ConnectionCls):  # type: ignore[misc, name-defined]
            def connect(self) -> None:
                super().connect()
                connections.add(self)

        self._pool.ConnectionCls, self._connections = Connection, connections

    def ask(self, path: str, body: object, kind: type[T], wait: float = 0.0) -> T:
        """`wait` is how long the server may hold the request."""
        try:
            return msgspec.json.decode(self.fetch(path, body, wait), type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Unreachable(f"its answer is not tripcoil's ({error})") from None

    def fetch(self, path: str, body: object = None, wait: float = 0.0) -> bytes:
        """A POST if there is a body."""
        try:
            data = None if body is None else msgspec.json.encode(body)
        except UnicodeError:
            raise Rejected("a name in the request is not valid Unicode") from None
        pool = self._pool
        try:
            try:
                status, answer = self._exchange(pool, path, data, wait)
            except (ProtocolError, SSLError):  # it may have closed a kept connection; every request is safe to repeat
                status, answer = self._exchange(pool, path, data, wait)
        except (OSError, HTTPError) as error:
            timed_out = isinstance(error, urllib3.exceptions.TimeoutError) and not isinstance(error, NewConnectionError)
            raise (TimedOut if timed_out else Unreachable)(str(error.__cause__ or error)) from error
        if status != 200:
            kind = Rejected if 400 <= status < 500 and status not in (408, 429) else Unreachable
            raise kind(f"it answered {status} {answer[:200].decode(errors='replace')!r}")
        return answer

    def disconnect(self) -> None:
        """Also on requests that are under way. A later request opens a new connection."""
        pool, connections = self._pool, self._connections
        self.reset()
        pool.close()
        with contextlib.suppress(RuntimeError):  # another thread is connecting
            for connection in list(connections):
                with contextlib.suppress(OSError, AttributeError):
                    connection.sock.shutdown(socket.SHUT_RDWR)

    def _exchange(self, pool: Any, path: str, data: bytes | None, wait: float) -> tuple[int, bytes]:
        method, timeout = "GET" if data is None else "POST", urllib3.Timeout(connect=TIMEOUT, read=TIMEOUT + wait)
        with tracing.suppressed():
            response = pool.urlopen(
                method, self._prefix + path, data, self._headers, redirect=False, timeout=timeout, preload_content=False
            )
        with contextlib.closing(response):  # one that was read to its end has already given its connection back
            return response.status, response.read(_MAX_ANSWER)
