"""How commands call a running server as its operator. Any failure ends the command with a sentence."""

import http.client
import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from tripcoil.cli.terminal import fail
from tripcoil.control.access import OPERATOR_TOKEN_FILE

TIMEOUT = 30.0


class OperatorClient:
    """Paths are those below /v1/."""

    def __init__(self, url: str, data_dir: Path, timeout: float = TIMEOUT) -> None:
        self._timeout = timeout
        self.url, self.token = checked_url(url), _operator_token(data_dir)

    def get(self, path: str, **params: object) -> Any:
        return self._decoded(self.download(path, **params))

    def post(self, path: str, body: object) -> Any:
        return self._decoded(self._send(path, json.dumps(body).encode()))

    def download(self, path: str, **params: object) -> bytes:
        """Empty parameters are left out."""
        given = {name: value for name, value in params.items() if value}
        return self._send(f"{path}?{urlencode(given, errors='replace')}")

    def _send(self, path: str, body: bytes | None = None) -> bytes:
        try:
            return request(f"{self.url}/v1/{path}", self.token, self._timeout, body)
        except urllib.error.HTTPError as error:
            answer = error.read()
            if answer.startswith(b'{"error"'):
                refusal = self._decoded(answer)
                fail(refusal["error"] + ("; to make it anyway, add --force" if refusal.get("can_force") else ""))
            fail(f"{self.url} answered {error.code}; is it tripcoil's control address?")
        except http.client.HTTPException:
            fail(f"{self.url} does not answer in HTTP; is it tripcoil's control address?")
        except (OSError, ValueError) as error:
            fail(f"cannot reach {self.url}: {getattr(error, 'reason', error)}; is `tripcoil serve` running?")

    def _decoded(self, answer: bytes) -> Any:
        try:
            return json.loads(answer)
        except ValueError:
            fail(f"{self.url} does not answer in JSON; is it tripcoil's control address?")


def request(url: str, token: str, timeout: float, body: bytes | None = None) -> bytes:
    """A POST if there is a body. The token goes to this address alone."""
    asked = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    if token:
        asked.add_unredirected_header("Authorization", f"Bearer {token}")
    is_local = urlsplit(url).hostname in ("127.0.0.1", "::1", "localhost")  # to a proxy, that is another machine
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local else None))
    with opener.open(asked, timeout=timeout) as response:
        return bytes(response.read())


def checked_url(url: str) -> str:
    if not url.strip().lower().startswith(("http://", "https://")):
        fail(f"expected a URL that starts with http:// or https://, got {url}")
    return url.strip().rstrip("/")


def _operator_token(data_dir: Path) -> str:
    path = data_dir / OPERATOR_TOKEN_FILE
    try:
        token = (os.environ.get("TRIPCOIL_OPERATOR_TOKEN") or path.read_text(errors="replace")).strip()
    except OSError as error:
        advice = "set TRIPCOIL_OPERATOR_TOKEN, or name the server's --data-dir"
        fail(f"no operator token: {advice} ({path}: {error.strerror})")
    if not (token and token.isprintable()):
        fail("the operator token must be one line of text")
    return token
