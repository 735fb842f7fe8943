"""How commands call a running server as its operator."""

import json
import os
import urllib.error
import urllib.request
from pathlib import Path

from tripcoil.cli.terminal import fail
from tripcoil.control.access import OPERATOR_TOKEN_FILE


def call_server(url: str, data_dir: Path, path: str, body: object = None) -> bytes:
    """A POST if there is a body, else a GET. Any failure ends the command with a sentence."""
    token_file = data_dir / OPERATOR_TOKEN_FILE
    token = os.environ.get("TRIPCOIL_OPERATOR_TOKEN") or (token_file.read_text().strip() if token_file.exists() else "")
    if not token:
        fail(f"no operator token: set TRIPCOIL_OPERATOR_TOKEN, or name the server's --data-dir (tried {data_dir})")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        request = urllib.request.Request(
            url.rstrip("/") + path, None if body is None else json.dumps(body).encode(), headers
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        answer = error.read()
        fail(json.loads(answer)["error"] if answer.startswith(b'{"error"') else f"{url} answered {error.code}")
    except (OSError, ValueError) as error:
        fail(f"cannot reach {url}: {getattr(error, 'reason', error)}; is `tripcoil serve` running?")
