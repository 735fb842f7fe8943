"""History read back in stretches, however it was written."""

import asyncio
import sqlite3
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp.test_utils import make_mocked_request
from hypothesis import given, settings
from hypothesis import strategies as st

from tripcoil.control import reports
from tripcoil.control.sessions import timeline
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.decisions import Override
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.schema import Retention
from tripcoil.detectors.session.state import Counts
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import SessionUpdate, Spend, Summary
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View


def update(opened, first, end):
    steps = [Step(Kind.MODEL, "", f"{opened} {number}", 0, 0, opened + number) for number in range(first, end)]
    summary = Summary("s", opened, opened + end, "", "", "", "", "", True, None, None, Counts(end), Ledger(), "")
    return SessionUpdate(summary, first, msgspec.Raw(msgspec.msgpack.encode(steps)), [Spend(0, "model", end)])


@st.composite
def histories(draw):
    """The span ids of a session that came back after it expired, and updates that overlap and come in any order."""
    spans, updates = [], []
    for opened in (1000, 2000):
        ends = sorted(draw(st.sets(st.integers(1, 30), min_size=1, max_size=5)))
        spans += [f"{opened} {number}" for number in range(ends[-1])]
        updates += [update(opened, first, end) for first, end in zip([0, *ends], ends, strict=False)]
        for _ in range(draw(st.integers(0, 3))):
            first = draw(st.integers(0, ends[-1] - 1))
            updates.append(update(opened, first, draw(st.integers(first + 1, ends[-1]))))
    return spans, draw(st.permutations(updates)), ends[-1]


@settings(max_examples=50)
@given(histories(), st.integers(0, 60), st.integers(1, 20))
def test_any_stretch_is_that_part_of_the_whole(history, start, length):
    spans, updates, calls = history
    view = View(open_database(None))
    view.history_writer.add(updates)

    assert view.history.summary("s").counts.model_calls == calls
    assert [step.span_id for step in view.history.steps("s")] == spans
    assert view.history.step_count("s") == len(spans)
    stretch = view.history.steps_between("s", start, start + length)
    assert {number: step.span_id for number, step in stretch.items()} == dict(
        list(enumerate(spans))[start : start + length]
    )


@pytest.mark.parametrize("change", ["DELETE FROM audit", "UPDATE audit SET at = 0"])
def test_the_audit_log_only_grows(change):
    view = View(open_database(None))
    view.claims.decide(Override(id="a", at=1.0, author="operator", kind="stop_all", reason="drill", ttl_seconds=1))
    asyncio.run(view.prune(1e10, Retention(history=0)))
    with pytest.raises(sqlite3.IntegrityError, match="append only"):
        view.database.execute(change)
    assert len(view.claims.audit(10)) == 1


async def test_spend_by_day_is_of_the_latest_days_and_not_of_the_costliest():
    view, days = View(open_database(None)), update(1000, 0, 1)
    days.spend = [Spend(day, "model", 1, cost_usd=10.0 - day) for day in range(4)]
    view.history_writer.add([days])
    request = make_mocked_request("GET", "/v1/spend?by=day&limit=2")
    answer = await reports.spend(request, SimpleNamespace(view=view), None)
    assert ([str(row["name"]) for row in answer["spend"]], answer["cost_usd"]) == (["1970-01-04", "1970-01-03"], 34)


async def test_a_kept_timeline_follows_its_session_as_it_grows(monkeypatch):
    monkeypatch.setattr(timeline, "MAX_STEPS", 30)
    monkeypatch.setattr(timeline, "STEPS_AT_ONCE", 5)
    view, kept, policy = View(open_database(None)), timeline.Timelines(), CompiledPolicy()
    for first, end in [(0, 10), (10, 25), (25, 40), (45, 50), (40, 45), (50, 100)]:  # one batch is late
        view.history_writer.add([update(1000, first, end)])
        asked = view.history, policy, view.history.summary("s"), view.history.step_count("s")
        again, fresh = await kept.of(*asked), await timeline.Timelines().of(*asked)
        assert (list(again.steps.items()), again.agents) == (list(fresh.steps.items()), fresh.agents)
    assert await kept.of(*asked) is again
