"""The decisions topic is cut, and nothing in force goes with it."""

import asyncio
import time

import pytest
from msgspec import structs

from tests.kafka.conftest import hosted, until
from tests.kafka.test_host import read, write
from tripcoil.detectors.decisions import Claim, Override, Settle
from tripcoil.detectors.decisions.state_machine import KEPT_FOR
from tripcoil.streams.kafka import snapshots
from tripcoil.streams.kafka.snapshots import SNAPSHOT_KEY

pytestmark = pytest.mark.slow


def claim(key, attempt=0, **fields):
    made = Claim(id=f"{key}.{attempt}", at=time.time(), key=key, session=key, tool="pay", call=key, risk=3, window=600)
    return structs.replace(made, **fields)


def override(name, kind, **targets):
    return Override(id=name, at=time.time(), author="ops", kind=kind, reason="a test", ttl_seconds=600, **targets)


def in_force(view):
    view.claims.prune(time.time())
    view.database.commit()
    return sorted(view.database.execute("SELECT * FROM shelf")), view.claims.audit(100)


async def first_offset(topics):
    return (await read(topics, "decisions"))[0].offset


async def test_fresh_and_absent_control_processes_rule_alike_after_cuts_under_load(topics, tmp_path, monkeypatch):
    first, absent, fresh = folders = [tmp_path / name for name in ("first", "absent", "fresh")]
    for folder in folders:
        folder.mkdir()
    async with hosted(topics, "control", folder=absent) as (host, view):
        await host.decide(override("o1", "kill", session="s"))
        await host.decide(claim("paid"))
        log = view.command_log.log
    async with hosted(topics, "control", folder=first) as (host, view):
        await host.decide(Settle(id="s", at=time.time(), claim="paid.0", outcome="committed"))
        await host.decide(claim("long-over", at=time.time() - KEPT_FOR - 60))
        staged = await host.decide(claim("approved", approval_ttl=600.0))
        await host.decide(override("o2", "approve", approval=staged.commands[0].evidence["approval"]))
        await asyncio.gather(*(host.decide(claim(f"bulk-{n}", arguments="x" * 2000)) for n in range(200)))
        in_force(view)
    await write(topics, "decisions", b"not ours", key=SNAPSHOT_KEY, partition=0)
    assert await first_offset(topics) == 0

    monkeypatch.setattr(snapshots, "LOOK_EVERY", 0.3)
    monkeypatch.setattr(snapshots, "CUT_AFTER", 0.0)
    async with hosted(topics, "control", folder=first) as (host, view):
        cuts, made = {0}, 0
        while len(cuts) < 3:
            for _ in range(20):
                made += 1
                assert (await host.decide(claim("paid", made))).rule == "risk.duplicate"
                assert (await host.decide(claim(f"meanwhile-{made}"))).action is None
            cuts.add(await first_offset(topics))
        expected = in_force(view)
    monkeypatch.undo()
    assert not any(b"long-over" in record.value for record in await read(topics, "decisions"))

    async with (
        hosted(topics, "control", folder=fresh) as (host, new),
        hosted(topics, "control", folder=absent) as (_, old),
    ):
        assert in_force(new) == in_force(old) == expected
        assert [each.id for each in expected[1]] == ["o2", "o1"]
        assert new.command_log.log == old.command_log.log == log
        assert (await host.decide(claim("paid", "again"))).commands[0].evidence["state"] == "committed"
        assert (await host.decide(claim("approved", 1, approval_ttl=600.0))).action is None
        await until(lambda: in_force(old) == in_force(new))
