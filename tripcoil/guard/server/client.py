"""Requests to the control API, over connections that are kept open."""

import contextlib
import http.client
import os
import socket
import ssl
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

T = TypeVar("T")
PATIENCE = 3.0
_MAX_IDLE = 8
_MAX_ANSWER = 256 << 20


class Unreachable(Exception):
    """No answer came, and asking again may help."""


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
        self._address, self._prefix = (parts.hostname, parts.port), parts.path.rstrip("/")
        self._tls = tls or (ssl.create_default_context() if parts.scheme == "https" else None)
        self._headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {token}"} if token else {})}
        self._idle: list[http.client.HTTPConnection] = []
        self._busy: set[http.client.HTTPConnection] = set()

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
        try:
            status, answer = self._exchange(path, data, wait + PATIENCE)
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(str(error) or type(error).__name__) from error
        if status != 200:
            kind = Rejected if 400 <= status < 500 and status not in (408, 429) else Unreachable
            raise kind(f"it answered {status} {answer[:200].decode(errors='replace')!r}")
        return answer

    def hang_up(self) -> None:
        """Also on requests that are under way."""
        for connection in list(self._busy):
            with contextlib.suppress(OSError, AttributeError):
                connection.sock.shutdown(socket.SHUT_RDWR)
        while self._idle:
            self._idle.pop().close()

    def after_fork(self) -> None:
        self._idle, self._busy = [], set()

    def _exchange(self, path: str, data: bytes | None, timeout: float) -> tuple[int, bytes]:
        # The server may have closed a kept connection. Every request is safe to send twice.
        with contextlib.suppress(IndexError, ConnectionError, ssl.SSLEOFError):
            return self._send(self._idle.pop(), path, data, timeout)
        if self._tls:
            return self._send(http.client.HTTPSConnection(*self._address, context=self._tls), path, data, timeout)
        return self._send(http.client.HTTPConnection(*self._address), path, data, timeout)

    def _send(
        self, connection: http.client.HTTPConnection, path: str, data: bytes | None, timeout: float
    ) -> tuple[int, bytes]:
        self._busy.add(connection)
        try:
            if connection.sock is None:
                connection.timeout = PATIENCE
                connection.connect()
            connection.sock.settimeout(timeout)
            connection.request("GET" if data is None else "POST", self._prefix + path, data, self._headers)
            response = connection.getresponse()
            answer = response.read(_MAX_ANSWER)
        except BaseException:
            connection.close()
            raise
        finally:
            self._busy.discard(connection)
        if response.isclosed() and len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return response.status, answer
