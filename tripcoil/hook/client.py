"""One POST with a deadline. Importing http.client would take longer than all the rest of a hook's run."""

import _thread
import json
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

DEFAULT_URL = "http://127.0.0.1:4319"


class NoAnswer(Exception):
    pass


class LateAnswer(NoAnswer):
    pass


class HookClient:
    def __init__(self, url: str, token: str) -> None:
        scheme, _, rest = url.strip().rstrip("/").partition("://")
        self._address, slash, prefix = rest.partition("/")
        self._prefix, self._secure, self._token = slash + prefix, scheme.lower() == "https", token
        host, colon, port = self._address.rpartition(":")
        if not colon or port.endswith("]"):
            host, port = self._address, "443" if self._secure else "80"
        if scheme.lower() not in ("http", "https") or not host or not port.isdecimal():
            raise ValueError(f"expected a URL such as {DEFAULT_URL}, got {url}")
        self._host, self._port = host.strip("[]"), int(port)
        self.url = url

    def post(self, path: str, body: "Json", seconds: float) -> "Json":
        """It runs in a thread, since a socket's timeout covers neither a name's look-up nor a dribbled answer."""
        payload = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        outcome: list[Json | Exception] = []
        finished = _thread.allocate_lock()
        finished.acquire()

        def exchange() -> None:
            try:
                outcome.append(self._exchange(path, payload))
            except Exception as error:
                outcome.append(error)
            finished.release()

        _thread.start_new_thread(exchange, ())
        if not finished.acquire(timeout=seconds):
            raise LateAnswer(f"no answer within {seconds:g} s")
        if isinstance(outcome[0], Exception):
            raise NoAnswer(str(outcome[0]))
        return outcome[0]

    def _exchange(self, path: str, payload: bytes) -> "Json":
        # With HTTP/1.0 the answer is never chunked, and ends with the connection.
        lines = [f"POST {self._prefix}{path} HTTP/1.0", f"Host: {self._address}", "Content-Type: application/json"]
        lines += [f"Content-Length: {len(payload)}", *([f"Authorization: Bearer {self._token}"] if self._token else [])]
        with self._connect() as connection:
            connection.sendall("\r\n".join([*lines, "", ""]).encode() + payload)
            head, _, content = b"".join(iter(lambda: connection.recv(65536), b"")).partition(b"\r\n\r\n")
        status = head[9:12].decode(errors="replace")
        answer: Json = json.loads(content) if content.startswith(b"{") else {}
        if status != "200" or ("action" not in answer and path != "/v1/settlements"):
            raise NoAnswer(f"it answered {status}: {answer.get('error', 'not as tripcoil does')}")
        return answer

    def _connect(self) -> socket.socket:
        # A host given as text would load the IDNA codec.
        connection = socket.create_connection((self._host.encode(), self._port))  # type: ignore[arg-type]
        if not self._secure:
            return connection
        import ssl

        return ssl.create_default_context().wrap_socket(connection, server_hostname=self._host)
