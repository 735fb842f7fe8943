"""Tells the webhook of each staged action: at once, and again before it lapses."""

import asyncio
import logging
import secrets
import sqlite3
import time
from typing import Any

from msgspec import structs

from tripcoil.collector.errors import Overloaded, Unavailable
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import session_of_claim
from tripcoil.control.sessions.triage import Triage
from tripcoil.control.telemetry.webhook import Webhook, payload
from tripcoil.detectors.command_builder import as_datetime, command_id
from tripcoil.detectors.decisions import Probe
from tripcoil.detectors.decisions.rows import Approval
from tripcoil.detectors.rule_names import Rule

LOOK_EVERY = 0.25  # seconds
CLOCK_SLACK = 3600.0  # between control processes
REMIND_AFTER = 0.75  # of the time that a person has to answer
log = logging.getLogger(__name__)


async def keep_announcing(control: ControlService, webhook: Webhook, console_url: str) -> None:
    announcer = ApprovalAnnouncer(control, webhook, console_url)
    while True:
        await asyncio.sleep(LOOK_EVERY)
        try:
            with control.view.integrity.guarding():
                await announcer.announce(time.time())
        except (Unavailable, Overloaded, sqlite3.OperationalError) as error:
            log.debug("approvals will be announced later: %s", error)


class ApprovalAnnouncer:
    """Each post is granted to one process by the log of decisions, as a probe is, so it is made once."""

    def __init__(self, control: ControlService, webhook: Webhook, console_url: str) -> None:
        self._control, self._webhook, self._console_url = control, webhook, console_url
        self._id = secrets.token_hex(8)  # if the answer to a request is lost, the same request is granted again
        self._done: set[str] = set()

    async def announce(self, now: float) -> None:
        control, view = self._control, self._control.view
        due = {_post_id(each, now): each for each in view.claims.staged(now)}
        self._done &= due.keys()
        for post_id, approval in due.items():
            if post_id in self._done or not self._webhook.has_room:
                continue
            if Triage(view, control.policy.compiled, now).stop_of(approval.claim):
                continue  # it could not run even if it were approved
            lease = Probe(id=self._id, at=now, command=post_id, lease=approval.until - now + CLOCK_SLACK)
            is_ours = (await control.host.decide(lease)).action is None
            self._done.add(post_id)
            if is_ours and view.claims.machine.approval(approval.id) == approval:  # neither answered nor erased since
                self._webhook.send(_describe(control, approval, now, self._console_url))


def _kind(approval: Approval, now: float) -> str:
    staged = approval.claim.at
    return "reminder" if now >= staged + REMIND_AFTER * (approval.until - staged) else "requested"


def _post_id(approval: Approval, now: float) -> str:
    return f"apr_{command_id(approval.pause.id, _kind(approval, now))}"


def _describe(control: ControlService, approval: Approval, now: float, console_url: str) -> dict[str, Any]:
    """It quotes no argument: the approver reads those in the console."""
    claim, kind, lapses = approval.claim, _kind(approval, now), as_datetime(approval.until)
    session = session_of_claim(control.view, control.policy.compiled, claim).name
    why = ", since it would pass the session's limit of R4 actions" if approval.pause.rule == Rule.R4_LIMIT else ""
    reason = f"{claim.tool} (R{claim.risk}) waits for approval{why}"
    headline = "Approval about to lapse" if kind == "reminder" else "Approval needed"
    lines = [
        f"{headline}{claim.workflow and ' in '}{claim.workflow}: {reason}",
        f"Session {session}. It lapses at {lapses:%Y-%m-%d %H:%M:%S} UTC.",
        f"tripcoil override approve {approval.id} --reason ...",
    ]
    data = {
        "command": structs.replace(approval.pause, session=session, reason=reason),
        "tokens": None,
        "cost_usd": None,
        "console": f"{console_url.rstrip('/')}/#/approvals",
        "approval": approval.id,
        "lapses_at": lapses,
    }
    return payload(_post_id(approval, now), f"approval.{kind}", lines, data)
