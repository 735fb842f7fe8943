"""Posts each incident once, signed as Standard Webhooks describes, in a body that Slack accepts too."""

import asyncio
import base64
import hmac
import html
import logging
import random
import time
from typing import Any

import aiohttp
import msgspec
from prometheus_client import Counter

from tripcoil.control.console import console_link
from tripcoil.control.signals.settings import WebhookTarget
from tripcoil.detectors.issuer import command_id, moment
from tripcoil.streams.notes import Incident
from tripcoil.streams.stage import Outbox

MAX_WAITING = 1000
AT_ONCE = 4
WAITS = (1, 2, 5, 10, 30, 60, 120, 300, 600)  # seconds before each retry
TIMEOUT = 10.0
LAST_CHANCE = 3.0  # at shutdown
_HEADLINES = {"loop": "Stuck agent", "budget": "Over budget", "outage": "Service down", "daily_cap": "Daily cap passed"}
log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, target: WebhookTarget, console_url: str | None, deliveries: Counter) -> None:
        self._target, self._console_url = target, console_url
        self._counts = {each: deliveries.labels("webhook", each) for each in ("sent", "retried", "failed", "dropped")}
        self._client = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT), trust_env=True)
        self._turn = asyncio.Semaphore(AT_ONCE)
        self._waiting: set[asyncio.Task[None]] = set()

    def __call__(self, out: Outbox) -> None:
        for note in out.notes:
            if type(note) is not Incident:
                continue
            if len(self._waiting) >= MAX_WAITING:
                self._counts["dropped"].inc()
                continue
            task = asyncio.create_task(self._deliver(note))
            self._waiting.add(task)
            task.add_done_callback(self._waiting.discard)

    async def close(self) -> None:
        if self._waiting and (left := (await asyncio.wait(self._waiting, timeout=LAST_CHANCE))[1]):
            log.warning("%d incident(s) had not reached the webhook at shutdown", len(left))
            for task in left:
                task.cancel()
        await self._client.close()

    async def _deliver(self, incident: Incident) -> None:
        payload = describe(incident, self._console_url)
        body = msgspec.json.encode(payload)
        for wait in (*WAITS, None):
            async with self._turn:
                problem, retry_after = await self._post(payload["id"], body)
            if problem is None:
                self._counts["sent"].inc()
                return
            if wait is None or retry_after is None:
                break
            self._counts["retried"].inc()
            await asyncio.sleep(max(wait, retry_after) * random.uniform(1, 1.25))
        self._counts["failed"].inc()
        log.error("gave up sending incident %s to the webhook: %s", payload["id"], problem)

    async def _post(self, identity: str, body: bytes) -> tuple[str | None, float | None]:
        """What went wrong, and the least wait before a retry; None where one would not help."""
        headers = {"Content-Type": "application/json", **sign(self._target.key, identity, int(time.time()), body)}
        try:
            async with self._client.post(self._target.url, data=body, headers=headers, allow_redirects=False) as answer:
                status, asked = answer.status, answer.headers.get("Retry-After", "")
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__, 0.0  # its text may quote the URL, which is a secret
        if 200 <= status < 300:
            return None, None
        if status < 500 and status not in (408, 429):
            return f"HTTP {status}", None
        return f"HTTP {status}", min(float(asked), WAITS[-1]) if asked.isdecimal() else 0.0


def sign(key: bytes, identity: str, timestamp: int, body: bytes) -> dict[str, str]:
    digest = hmac.digest(key, f"{identity}.{timestamp}.".encode() + body, "sha256")
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": identity, "webhook-timestamp": str(timestamp), "webhook-signature": signature}


def describe(incident: Incident, console_url: str | None) -> dict[str, Any]:
    command = incident.command
    session = command.session if incident.spent else None
    link = console_url and console_link(console_url, session=session)
    tokens, cost_usd = incident.spent or (None, None)
    where = f" in {command.workflow}" if session and command.workflow else ""
    lines = [f"{_HEADLINES[incident.kind]}{where}: {command.reason}", f"Action: {command.action} ({command.rule})"]
    if session:
        lines.append(f"Session {session}" + (f": {tokens:,} tokens, ${cost_usd:,.4f} so far" if tokens else ""))
    if last_error := command.evidence.get("last_error"):
        lines.append(f"Last error: {last_error}")
    # Escaped, with markup off, so that text from a trace can mention nobody and disguise no link.
    text = [html.escape(" ".join(line.split())[:600], quote=False) for line in lines]
    return {
        "v": 1,
        "id": f"inc_{command_id(command.id, 'incident')}",
        "type": f"incident.{incident.kind}",
        "timestamp": moment(time.time()),
        "text": "\n".join([*text, *([link] if link else [])]),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "data": {"command": command, "tokens": tokens, "cost_usd": cost_usd, "console": link},
    }
