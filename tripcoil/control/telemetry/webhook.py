"""Posts each incident once, signed as Standard Webhooks describes, in a body that Slack accepts too."""

import asyncio
import base64
import hmac
import html
import logging
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
from prometheus_client import Counter

from tripcoil.control.access import write_secret
from tripcoil.control.console import console_link
from tripcoil.detectors.command import Command
from tripcoil.detectors.command_builder import as_datetime, command_id
from tripcoil.detectors.decisions import Erasure
from tripcoil.streams.events import Incident
from tripcoil.streams.fixes import Fix
from tripcoil.streams.history import Label
from tripcoil.streams.stage import Outbox

URL, SECRET = "TRIPCOIL_WEBHOOK_URL", "TRIPCOIL_WEBHOOK_SECRET"
SHORTEST_KEY = 16
KEPT_FOR = 86400.0  # seconds; an older incident is no longer worth a page
MAX_WAITING = 1000
AT_ONCE = 4
WAITS = (1, 2, 5, 10, 30, 60, 120, 300, 600)  # seconds before each retry
TIMEOUT = 10.0
LAST_CHANCE = 3.0  # seconds at shutdown
_HEADLINES = {
    "loop": "Stuck agent",
    "budget": "Over budget",
    "outage": "Service down",
    "daily_cap": "Daily cap passed",
    "monthly_cap": "Monthly cap passed",
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WebhookTarget:
    url: str = field(repr=False)
    key: bytes = field(repr=False)


def webhook_from(environ: Mapping[str, str]) -> WebhookTarget | None:
    """The address is a secret as well as the key, so neither is a command-line option."""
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


class WebhookSpool:
    """One file for each unsent incident, so that a restart loses none. With no writable folder it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._has_warned = False

    def keep(self, incident_id: str, body: bytes) -> None:
        if self._folder is None:
            return
        try:
            write_secret(self._folder / f"{incident_id}.json", body)
        except OSError as error:
            if not self._has_warned:
                log.warning("cannot write in %s (%s); a restart will lose unsent incidents", self._folder, error)
            self._has_warned = True

    def forget(self, incident_id: str) -> None:
        if self._folder:
            with suppress(OSError):
                (self._folder / f"{incident_id}.json").unlink()

    def erase(self, erasures: list[Erasure]) -> None:
        for file in self._folder.glob("*") if self._folder else ():
            with suppress(OSError):
                if _is_erased(file.read_bytes(), erasures):
                    file.unlink()

    def left_over(self) -> dict[str, bytes]:
        """The bodies that an earlier process kept, by incident."""
        found = {}
        for file in self._folder.glob("*.json") if self._folder else ():
            with suppress(OSError):  # a process that shares the folder may just have sent it
                if file.stat().st_mtime > time.time() - KEPT_FOR:
                    found[file.stem] = file.read_bytes()
                else:
                    file.unlink()
        return found


def _is_erased(body: bytes, erasures: list[Erasure]) -> bool:
    try:
        command = msgspec.convert(msgspec.json.decode(body)["data"]["command"], Command)
    except (ValueError, LookupError, TypeError):
        return True  # half-written, so nobody can say whose it is
    return any(erasure.redact_command(command) is not command for erasure in erasures)


class _Failure(NamedTuple):
    problem: str
    retry_after: float | None  # the least wait, or None if another try would not help


class Webhook:
    def __init__(
        self, target: WebhookTarget, console_url: str | None, spool: WebhookSpool, deliveries: Counter
    ) -> None:
        self._target, self._console_url, self._spool = target, console_url, spool
        self._counts = {each: deliveries.labels("webhook", each) for each in ("sent", "retried", "failed", "dropped")}
        self._client = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT), trust_env=True)
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._waiting: dict[asyncio.Task[None], bytes] = {}
        for incident_id, body in spool.left_over().items():
            self._start(incident_id, body)

    def __call__(self, out: Outbox) -> None:
        for event in out.events:
            if type(event) is not Incident:
                continue
            if self.has_room:
                self.send(describe(event, self._console_url))
            else:
                self._counts["dropped"].inc()

    @property
    def has_room(self) -> bool:
        return len(self._waiting) < MAX_WAITING

    def send(self, message: dict[str, Any]) -> None:
        body = msgspec.json.encode(message)
        self._spool.keep(message["id"], body)
        self._start(message["id"], body)

    def send_false_alarm(self, console_url: str, halt: Command, verdict: Label, fix: Fix) -> None:
        if self.has_room:
            self.send(_describe_false_alarm(halt, verdict, fix, console_url))
        else:
            self._counts["dropped"].inc()

    def erase(self, erasures: list[Erasure]) -> None:
        for task, body in self._waiting.items():
            if _is_erased(body, erasures):
                task.cancel()

    async def close(self) -> None:
        if self._waiting:
            _, left = await asyncio.wait(self._waiting, timeout=LAST_CHANCE)
            if left:
                log.warning("%d incident(s) had not reached the webhook at shutdown", len(left))
            for task in left:
                task.cancel()
        await self._client.close()

    def _start(self, incident_id: str, body: bytes) -> None:
        task = asyncio.create_task(self._deliver(incident_id, body))
        self._waiting[task] = body
        task.add_done_callback(self._waiting.pop)

    async def _deliver(self, incident_id: str, body: bytes) -> None:
        failure = await self._post(incident_id, body)
        for wait in WAITS:
            if failure is None or failure.retry_after is None:
                break
            self._counts["retried"].inc()
            await asyncio.sleep(max(wait, failure.retry_after) * random.uniform(1, 1.25))
            failure = await self._post(incident_id, body)
        self._spool.forget(incident_id)
        self._counts["failed" if failure else "sent"].inc()
        if failure:
            log.error("gave up sending incident %s to the webhook: %s", incident_id, failure.problem)

    async def _post(self, incident_id: str, body: bytes) -> _Failure | None:
        async with self._slots:
            url, key = self._target.url, self._target.key
            headers = {"Content-Type": "application/json", **sign(key, incident_id, int(time.time()), body)}
            try:
                async with self._client.post(url, data=body, headers=headers, allow_redirects=False) as answer:
                    status, retry_after = answer.status, answer.headers.get("Retry-After", "")
            except (aiohttp.ClientError, TimeoutError) as error:
                return _Failure(type(error).__name__, 0.0)  # its text may quote the URL, which is a secret
        if 200 <= status < 300:
            return None
        if status < 500 and status not in (408, 429):
            return _Failure(f"HTTP {status}", None)
        return _Failure(f"HTTP {status}", min(float(retry_after), WAITS[-1]) if retry_after.isdecimal() else 0.0)


def sign(key: bytes, incident_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    digest = hmac.digest(key, f"{incident_id}.{timestamp}.".encode() + body, "sha256")
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": incident_id, "webhook-timestamp": str(timestamp), "webhook-signature": signature}


def describe(incident: Incident, console_url: str | None) -> dict[str, Any]:
    command = incident.command
    session = command.session if incident.spent else None
    link = console_url and console_link(console_url, session=session)
    tokens, cost_usd = incident.spent or (None, None)
    where = f" in {command.workflow}" if session and command.workflow else ""
    lines = [f"{_HEADLINES[incident.kind]}{where}: {command.reason}", f"Action: {command.action} ({command.rule})"]
    if session:
        lines.append(f"Session {session}" + (f": {tokens:,} tokens, ${cost_usd:,.4f} so far" if tokens else ""))
    if last_error := command.last_error:
        lines.append(f"Last error: {last_error}")
    if incident.kind == "loop":
        lines.append("If this is a false alarm, say so in the console to get the policy change that spares it.")
    data = {"command": command, "tokens": tokens, "cost_usd": cost_usd, "console": link}
    return payload(f"inc_{command_id(command.id, 'incident')}", f"incident.{incident.kind}", lines, data)


def _describe_false_alarm(halt: Command, verdict: Label, fix: Fix, console_url: str) -> dict[str, Any]:
    lines = [
        f"False alarm{f' in {halt.workflow}' if halt.workflow else ''}, says {verdict.author}: {halt.reason}",
        f"The narrowest change to the policy that would have spared session {verdict.key}:",
        *map(str, fix.changes),
        *filter(None, [fix.effect.summary if fix.effect else "", fix.caveat]),
    ]
    link = console_link(console_url, session=verdict.key)
    data = {"command": halt, "tokens": None, "cost_usd": None, "console": link, "fix": fix}
    return payload(f"fix_{command_id(halt.id, verdict.at)}", "false_alarm", lines, data)


def payload(id: str, kind: str, lines: list[str], data: dict[str, Any]) -> dict[str, Any]:
    # Escaped, with markup off, so that text from a trace can mention nobody and disguise no link.
    text = [html.escape(" ".join(line.split())[:600], quote=False) for line in lines]
    return {
        "v": 1,
        "id": id,
        "type": kind,
        "timestamp": as_datetime(time.time()),
        "text": "\n".join([*text, *filter(None, [data["console"]])]),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "data": data,
    }
