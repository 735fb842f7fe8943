"""A staged action reaches a person at once and before it lapses, each exactly once."""

import json
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.console.fleet import check
from tests.support.parts import eventually
from tests.support.servers import HOSTS, Server, serving
from tests.telemetry.receiver import receiving
from tripcoil.control.telemetry.approvals import ApprovalAnnouncer
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.decisions.overrides import parse_override
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.embedded import EmbeddedHost
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View

POLICY = """
loops: {embeddings: false}
workflows:
  shop:
    tools:
      refund: {risk: R3, approval: required}
"""
TYPED = "my card is 4242 4242 4242 4242, said Ann Example"


def stage(server, session):
    return check(server, session, "refund", {"note": TYPED}, workflow="shop")["command"]["evidence"]["approval"]


@pytest.mark.slow
@pytest.mark.parametrize("host", HOSTS)
def test_it_is_announced_once_over_retries_restarts_and_processes(tmp_path, host):
    with ExitStack() as stack:
        url, posts = stack.enter_context(receiving())
        env = {"TRIPCOIL_WEBHOOK_URL": url, "TRIPCOIL_WEBHOOK_SECRET": "a-key-for-the-tests"}
        server = stack.enter_context(serving(tmp_path, host=host, policy=POLICY, env=env))
        if server.kafka:
            arguments = "--kafka", server.kafka.address, "--role", "control"
            stack.callback(Server(tmp_path / "other", *arguments, policy=POLICY, env=server.env).start().stop)

        def told():
            return [json.loads(post.body)["data"]["approval"] for post in posts]

        first = stage(server, "first")
        eventually(told)
        server.stop()
        server.start()
        assert stage(server, "first") == first
        second = stage(server, "second")
        eventually(lambda: second in told())
    assert told() == [first, second]
    body = json.loads(posts[0].body)
    assert body["type"] == "approval.requested" and "Approval needed in shop: refund (R3)" in body["text"]
    assert body["text"].endswith("/#/approvals") and first in body["text"]
    assert not any(word in posts[0].body for word in (b"4242", b"Ann"))


async def test_a_reminder_comes_only_while_a_person_can_still_answer():
    view, compiled, sent = View(open_database(None)), CompiledPolicy(), []
    control = SimpleNamespace(view=view, host=EmbeddedHost([], view), policy=SimpleNamespace(compiled=compiled))
    webhook, now, staged = SimpleNamespace(has_room=True, send=sent.append), time.time(), {}
    for session in ("waits", "answered"):
        claim = Claim(id=session, at=now, key=session, session=session, tool="pay", call="c", risk=3, approval_ttl=100)
        staged[session] = view.claims.decide(claim).commands[0].approval

    async def at(seconds):
        sent.clear()
        for _ in range(2):  # as two processes would
            await ApprovalAnnouncer(control, webhook, "https://console").announce(now + seconds)
        return sorted((each["type"], each["data"]["command"].session) for each in sent)

    assert await at(1) == [("approval.requested", "answered"), ("approval.requested", "waits")]
    assert await at(74) == []
    answer = {"kind": "approve", "approval": staged["answered"], "reason": "fine", "id": "1", "author": "a", "at": now}
    view.claims.decide(parse_override(answer))
    assert await at(76) == [("approval.reminder", "waits")]
    assert await at(99) == await at(101) == []
