"""The embedded host with no server around it. Here a large request pauses after each of its parts."""

import asyncio
import itertools
import sqlite3
from unittest.mock import Mock

import pytest
from msgspec import structs

from tests.core.bench import START, Bench, compile_policy, said
from tripcoil.collector import admission, time_slices
from tripcoil.collector.errors import Unavailable
from tripcoil.detectors.policy.schema import Retention
from tripcoil.detectors.step import Kind
from tripcoil.streams.embedded import STEPS_A_WRITE, EmbeddedHost
from tripcoil.streams.stage import Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store.database import FILE_NAME, checkpoint, open_database
from tripcoil.streams.view import View

STUCK = {"arguments": {"id": 7}, "error": "no such invoice"}


class Host:
    def __init__(self, folder=None):
        self.compiled, self.view, self.observed = compile_policy("{}"), View(open_database(folder)), []
        self.host = EmbeddedHost(stages(self.compiled, None), self.view, [self.observed.append])

    async def send(self, steps):
        out = Outbox()
        out.send_steps(steps)
        await self.host.publish(out)

    async def begin(self, steps):
        """Returns in the request's first pause."""
        sending = asyncio.create_task(self.send(steps))
        await asyncio.sleep(0)
        assert not sending.done()
        return sending

    def stored(self, session):
        return [step.span_id for step in self.view.history.steps(session)]

    def commands(self):
        return self.view.command_log.since(-1)


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(time_slices, "perf_counter", itertools.count(step=time_slices.TIME_SLICE * 0.6).__next__)
    return Host()


def calls(session, count, **call):
    bench = Bench(session=session)
    steps = [bench.tool_step(**call) for _ in range(count)]
    for step in steps:
        step.trace_id = f"trace of {session}"
    return steps


def ids(steps):
    return [step.span_id for step in steps]


async def test_a_small_request_has_its_command_before_a_large_one_is_done(host):
    large = calls("large", STEPS_A_WRITE + 100)
    sending = await host.begin(large)
    await host.send(calls("small", 3, **STUCK))
    assert "block call repeat" in said(host.commands())
    assert not sending.done()
    await sending
    assert host.stored("large") == ids(large)
    assert sum(len(out.commands) for out in host.observed) == len(host.commands())


async def test_steps_that_wait_long_for_their_verdicts_put_pressure_on_until_they_have_them(host, monkeypatch):
    monkeypatch.setattr(admission, "BEHIND_AFTER", 0)
    sending = await host.begin(calls("large", 1) * (admission.MAX_BACKLOG + 1))
    assert host.host.pressure() is admission.Pressure.BEHIND
    await sending
    assert host.host.pressure() is admission.Pressure.NONE


async def test_a_later_request_does_not_overtake_its_own_session(host):
    steps = calls("one", 203)
    steps[-1].trace_id = "another"
    sending = await host.begin(steps[:200])
    await asyncio.gather(host.send(steps[200:202]), host.send(steps[202:]), sending)
    assert host.stored("one") == ids(steps)


async def test_a_failed_write_in_a_pause_fails_the_paused_request_and_its_retry_loses_nothing(host):
    large = calls("large", 3, **STUCK) + calls("large", 200)
    sending = await host.begin(large)
    host.view.database.execute("PRAGMA query_only = 1")
    with pytest.raises(Unavailable):
        await host.send(calls("small", 1))
    host.view.database.execute("PRAGMA query_only = 0")
    with pytest.raises(Unavailable):
        await sending
    assert (host.stored("large"), host.commands()) == ([], [])
    await host.send(large)
    assert host.stored("large") == ids(large)
    assert "block call repeat" in said(host.commands())


async def test_a_cap_that_is_added_later_counts_what_was_spent_before_it(host):
    def spend(session, times):
        bench = Bench(session=session)
        return host.send([bench.step(Kind.MODEL, "m", cost_usd=1.0, tenant="acme") for _ in range(times)])

    await spend("morning", 3)
    host.compiled.replace(compile_policy("tenants: {acme: {daily_cost_usd: 4}}").policy)
    await spend("noon", 3)
    assert [(each.rule, each.evidence["used"]) for each in host.commands()] == [("tenant.daily_cost_usd", 5)]


async def test_pruning_moves_the_log_into_the_file(tmp_path):
    host = Host(tmp_path)
    await host.send([step for number in range(400) for step in calls(f"session {number}", 1)])
    before = (tmp_path / FILE_NAME).stat().st_size
    await host.view.prune(START, Retention(history=3600))
    assert (tmp_path / FILE_NAME).stat().st_size == host.host.load().bytes > before


async def test_a_session_does_not_expire_while_another_tenant_uses_its_id(host):
    bench, idle = Bench(), host.compiled.policy.retention.idle_sessions
    await host.send([bench.step(Kind.MODEL, "m", tenant="acme")])
    for _ in range(8):
        bench.now += idle / 4
        host.host.pipeline.wake(bench.now, Outbox())
        await host.send([structs.replace(bench.step(Kind.MODEL, "m", tenant="bolt"), trace_id="bolt's")])
    assert (len(host.stored("s")), len(host.stored("s~bolt"))) == (1, 8)


async def test_the_log_cannot_start_again_under_a_checkpoint(tmp_path, monkeypatch):
    host, connect, busy = Host(tmp_path), sqlite3.connect, []
    await host.send(calls("one", 1))
    host.view.database.execute("PRAGMA busy_timeout = 0")

    def try_to_restart(statement):
        if "wal_checkpoint" in statement:
            busy.append(host.view.database.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()[0])

    def watched(*arguments, **options):
        (connection := connect(*arguments, **options)).set_trace_callback(try_to_restart)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    checkpoint(tmp_path / FILE_NAME)
    assert busy == [1]


async def test_a_session_that_goes_by_the_linker_is_not_overtaken_by_its_next_trace(host):
    steps = calls("one", 201)
    steps[-1].trace_id = "another"
    for step in steps:
        step.link = step.trace_id
    sending = await host.begin(steps[:200])
    await asyncio.gather(host.send(steps[200:]), sending)
    assert host.stored("one") == ids(steps)


async def test_a_report_that_waits_for_its_session_holds_up_no_other_sessions(host):
    own, other = (structs.replace(calls(session, 1)[0], trace_id="") for session in ("large", "small"))
    sending = await host.begin(calls("large", 500))
    waiting = await host.begin([own])
    await host.send([other])
    assert not sending.done()
    await asyncio.gather(sending, waiting)


async def test_small_requests_share_a_transaction_and_each_is_stored_before_its_answer(host):
    async def send(session, steps):
        await host.send(steps)
        assert set(ids(steps)) <= set(host.stored(session)) and not host.view.database.in_transaction

    runs = {f"s{number}": calls(f"s{number}", 3, **STUCK) for number in range(12)}
    await asyncio.gather(*(send(session, [step]) for session, steps in runs.items() for step in steps))
    assert {session: host.stored(session) for session in runs} == {name: ids(steps) for name, steps in runs.items()}
    assert {command.session for command in host.commands() if command.action.halts} == set(runs)
    assert len(host.observed) <= 6  # transactions, for 36 requests


@pytest.mark.parametrize("error", [sqlite3.OperationalError("disk full"), TypeError("one state cannot be encoded")])
async def test_every_request_of_a_failed_transaction_is_told_to_try_again(host, monkeypatch, error):
    runs = [calls(session, 2) for session in "abc"]
    with monkeypatch.context() as failing:
        failing.setattr(host.host.pipeline, "store", Mock(side_effect=error))
        answers = await asyncio.gather(*map(host.send, runs), return_exceptions=True)
    assert [type(answer) for answer in answers] == [Unavailable] * 3
    await asyncio.gather(*map(host.send, runs))
    assert [*map(host.stored, "abc")] == [*map(ids, runs)]
