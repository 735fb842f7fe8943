"""Where signals go. The webhook's address is a secret as well as its key, so neither is an option."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

URL, SECRET = "TRIPCOIL_WEBHOOK_URL", "TRIPCOIL_WEBHOOK_SECRET"
SHORTEST_KEY = 16


@dataclass(frozen=True)
class WebhookTarget:
    url: str = field(repr=False)
    key: bytes = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class SignalSettings:
    trip_log: bool = False
    webhook: WebhookTarget | None = None
    unsent: Path | None = None  # the folder in which incidents wait for the webhook
    console_url: str | None = None  # as people reach it
    decision_spans: str | None = None  # an OTLP/HTTP endpoint


def webhook_from(environ: Mapping[str, str]) -> WebhookTarget | None:
    if not (url := _secret(environ, URL)):
        return None
    secret = _secret(environ, SECRET)
    try:
        key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()
    except ValueError:
        raise ValueError(f"{SECRET} starts with whsec_, but the rest is not base64") from None
    if len(key) < SHORTEST_KEY:
        raise ValueError(
            f"the webhook needs a key of {SHORTEST_KEY} bytes or more: {SECRET}=whsec_$(openssl rand -base64 32)"
        )
    return WebhookTarget(http_url(URL, url), key)


def http_url(name: str, url: str) -> str:
    """The error does not quote the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1:
            return url
    except ValueError:
        pass
    raise ValueError(f"{name} must be one URL that starts with http:// or https://")


def _secret(environ: Mapping[str, str], name: str) -> str:
    if not (path := environ.get(f"{name}_FILE")):
        return environ.get(name, "").strip()
    if environ.get(name):
        raise ValueError(f"set {name} or {name}_FILE, not both")
    try:
        secret = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ValueError(f"{name}_FILE: cannot read {path}: {cause}") from None
    if len(secret.splitlines()) != 1 or "\0" in secret:
        raise ValueError(f"{name}_FILE: {path} must hold one line of UTF-8 text")
    return secret
