"""What is noted once stays once, in whatever order the server and a Guard speak."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.support.traffic import Run
from tripcoil.collector.otlp.decode import decode
from tripcoil.collector.translate import translate
from tripcoil.control.telemetry.redone_jobs import RedoneJobs
from tripcoil.control.telemetry.spans import transition
from tripcoil.control.telemetry.trip_log import own_commands, trips
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.file import parse_policy
from tripcoil.streams import events
from tripcoil.streams.events import QUIET
from tripcoil.streams.pipeline import Pipeline
from tripcoil.streams.stage import SESSIONS, ControlRecord, Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store.database import open_database

POLICY = b"""
services: {payments: {tools: [charge], failures: 2, cooldown: 10s}}
tenants: {acme: {daily_tokens: 200}}
"""


class Stages:
    """Its states are decoded afresh for each delivery, as after a restart."""

    def __init__(self):
        self.compiled = CompiledPolicy()
        self.compiled.replace(parse_policy(POLICY, "policy"))
        self.pipeline = Pipeline(stages(self.compiled, None), open_database(None))
        self.outboxes = []

    def export(self, run, request=None):
        out = Outbox()
        batch = decode(json.dumps(request or run.take()).encode(), "traces", "json")
        out.send_steps(translate(batch, self.compiled.policy, run.clock))
        return self._deliver(out)

    def obeyed(self, command):
        out = Outbox()
        out.forwards.append((SESSIONS, command.session, ControlRecord(command)))
        self._deliver(out)

    def wake(self, now):
        out = Outbox()
        self.pipeline.wake(now, out)
        self._deliver(out)

    def noted(self, kind):
        return [note for out in self.outboxes for note in out.events if isinstance(note, kind)]

    def _deliver(self, out):
        self.pipeline.run(out)
        self.pipeline.store(out)
        self.pipeline.forget()
        assert not self.pipeline.set_aside
        self.outboxes.append(out)
        return out.commands


def stuck(run, calls=9):
    for _ in range(calls):
        run.tool("fetch", {"id": 7}, error="not found")
    return run


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["healthy", "server alone", "guard first", "guard last"]), min_size=1, max_size=4))
def test_each_stuck_turn_is_one_incident_and_one_stop(turns):
    server, guard, run = Stages(), Stages(), Run()
    for n, turn in enumerate(turns):
        run.turn(f"Now do task {'ABCD'[n]}, which is another matter.")
        if turn != "healthy":
            for _ in range(9):
                run.tool(f"fetch_{'abcd'[n]}", {"id": n}, error="not found")
        run.tool("search") if turn == "healthy" else run.model("I gave up.")
        request = run.take()
        own = [structs.replace(each, id="own") for each in guard.export(run, request) if each.action == "stop"]
        for command in own * (turn == "guard first"):
            server.obeyed(command)
        server.export(run, request)
        for command in own * (turn == "guard last"):
            server.obeyed(command)
    expected = sum(turn != "healthy" for turn in turns)
    assert (len(server.noted(events.Incident)), len(server.noted(events.SessionStopped))) == (expected, expected)


def test_a_session_id_that_comes_last_repeats_nothing():
    server, run = Stages(), stuck(Run())
    request = run.take()
    spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for span in spans:
        span["attributes"] = [each for each in span["attributes"] if each["key"] != "gen_ai.conversation.id"]
    early = server.export(run, request)
    run.model("I gave up.")
    assert {command.session for command in server.export(run)} == {run.session}
    assert [each.command for out in server.outboxes for each in trips(out)] == early
    assert (len(server.noted(events.Incident)), len(server.noted(events.StepJudged))) == (1, len(spans) + 1)


def test_an_outage_is_one_incident_through_failed_probes():
    server, run = Stages(), Run()
    for wait, error in [(0, "503"), (0, "503"), (11, "503"), (21, None)]:
        run = Run(start=run.clock + wait)
        run.tool("charge", error=error and f"{error} Service Unavailable")
        server.export(run)
    assert [each.kind for each in server.noted(events.Incident)] == ["outage"]
    moves = [transition(each, list(own_commands(out))) for out in server.outboxes for each in own_commands(out)]
    assert moves == [("closed", "open"), ("half_open", "open"), ("open", "half_open"), ("half_open", "closed")]


def test_a_daily_cap_is_one_incident_for_all_of_a_tenants_sessions():
    server = Stages()
    for _ in range(4):
        run = Run(start=1000.0, **{"tripcoil.tenant": "acme"})
        run.model("Hello.")
        server.export(run)
    assert [each.kind for each in server.noted(events.Incident)] == ["daily_cap"]


def test_a_quiet_session_ends_once_and_what_follows_counts_afresh():
    server, run = Stages(), Run()
    for calls in (2, 1):
        for _ in range(calls):
            run.tool("search")
        server.export(run)
        before = len(server.noted(events.SessionEnded))
        server.wake(run.clock + QUIET - 1)
        assert len(server.noted(events.SessionEnded)) == before
        run.clock += QUIET + 1
        server.wake(run.clock)
    server.wake(run.clock + 10 * 86400)
    assert [(each.calls, each.tokens) for each in server.noted(events.SessionEnded)] == [(4, 220), (2, 110)]


def test_an_outcome_on_every_span_is_one_task():
    server, run = Stages(), Run(**{"tripcoil.outcome": "success"})
    run.tool("search")
    run.model("Done.")
    server.export(run)
    assert (len(server.noted(events.TaskOutcome)), [each.calls for each in server.noted(events.SessionEnded)]) == (
        1,
        [3],
    )


@pytest.mark.parametrize(
    ("wait", "arguments", "error", "disobeyed"),
    [
        (5, {"id": 7}, "not found", 1),
        (0.1, {"id": 7}, "not found", 0),  # it crossed the command
        (500, {"id": 7}, "not found", 0),  # the block has lapsed
        (5, {"id": 8}, "not found", 0),
        (5, {"id": 7}, "[tripcoil] That call is refused.", 0),
    ],
)
def test_only_a_forbidden_call_that_ran_is_disobedience(wait, arguments, error, disobeyed):
    server, run = Stages(), stuck(Run(), 3)
    assert [command.action for command in server.export(run)] == ["block"]
    run.clock += wait
    run.tool("fetch", arguments, error=error)
    server.export(run)
    assert len(server.noted(events.CommandDisobeyed)) == disobeyed


def test_only_a_job_that_many_sessions_begin_alike_within_an_hour_is_redone():
    def redone(ticket_of, every):
        server, jobs = Stages(), RedoneJobs()
        for number in range(8):
            run = Run(start=1_800_000_000 + every * number)
            run.turn("Handle the oldest ticket.")
            for tool in ("open", "read", "search", "draft", "check", "close"):
                run.tool(tool, {"ticket": ticket_of(number)}, f"the {tool} step is over")
            server.export(run)
        return [jobs.is_redone(job) for job in server.noted(events.JobBegun)]

    assert redone(lambda _: 7, every=60) == [False] * 5 + [True] * 3
    assert redone(lambda number: number, every=60) == redone(lambda _: 7, every=1000) == [False] * 8
