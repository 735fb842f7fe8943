"""Which of a server's commands a Guard still obeys. They are handed to it as its link would."""

import itertools
import random

import pytest
from opentelemetry.sdk.trace import TracerProvider

import tripcoil
from tests.guard.support import Tools, ask_model, attempt, refusal
from tripcoil.detectors.command import MARKER, Action, Command, Scope
from tripcoil.detectors.command_builder import as_datetime, release
from tripcoil.detectors.content import call_signature
from tripcoil.guard import sansio
from tripcoil.guard.admission import admit_tool_call
from tripcoil.guard.local_session import RECENT_CALLS
from tripcoil.guard.tool_call import ToolCall
from tripcoil.guard.tools import ToolSpec

_ids = itertools.count()


def send(guard, action="stop", scope="turn", rule="repeat", session="s", ago=0.0, ttl=60.0, **fields):
    engine = guard._engine
    times = {"step_time": as_datetime(engine.now() - ago), "expires_at": as_datetime(engine.now() + engine.skew + ttl)}
    command = Command(
        id=f"server-{next(_ids)}",
        action=Action(action),
        scope=Scope(scope),
        rule=rule,
        session=session,
        reason="a test",
        message=f"{MARKER} From the server.",
        **times | fields,
    )
    engine.receive([command])
    return command


def call_with_id(session, call_id):
    call = ToolCall(session._caller, ToolSpec("broken"), {"id": call_id}, call_id)
    sansio.run(admit_tool_call(call))
    sansio.run(call.finish(None, "not found"))


@pytest.fixture
def guard(rehearse):
    return rehearse()[0]


@pytest.mark.parametrize("skew", [0, 7200, -7200])
def test_commands_expire_by_the_servers_clock(rehearse, skew):
    guard, test = rehearse()
    guard._engine.skew = skew
    with guard.session("s"):
        send(guard, "block", "tool", "override.disable", tool="fetch")
        assert refusal(Tools(guard).fetch, 1)
        test.advance(61)
        assert Tools(guard).fetch(1)


@pytest.mark.parametrize(
    ("rule", "scope", "holds"),
    [
        ("repeat", "turn", False),
        ("budget.steps", "turn", False),
        ("budget.tokens", "session", True),
        ("override.kill", "session", True),
    ],
)
def test_only_lasting_commands_reach_into_the_next_turn(guard, rule, scope, holds):
    with guard.session("s"):
        send(guard, rule=rule, scope=scope, ago=5)
        assert bool(refusal(Tools(guard).fetch, 1)) == holds


def test_a_step_from_a_fast_clock_does_not_stop_later_turns(guard):
    with guard.session("s"):
        send(guard, ago=-7200)
        assert refusal(Tools(guard).fetch, 1)
    with guard.session("s"):
        assert Tools(guard).fetch(1)


def test_a_known_call_dates_a_command_from_a_slow_clock(guard):
    with guard.session("s") as session:
        call_with_id(session, "call-1")
        send(guard, ago=7200, call_id="call-1")
        assert refusal(Tools(guard).fetch, 1)


def test_a_loop_command_older_than_progress_is_ignored(rehearse):
    guard, test = rehearse()
    tools = Tools(guard)
    with guard.session("s"):
        test.advance(10)
        tools.fetch(1)
        send(guard, ago=5)
        assert tools.fetch(2)
        stop = send(guard)
        assert refusal(tools.fetch, 3)
        guard._engine.receive([release(stop, 0, "progress")])
        assert tools.fetch(3)


class Reader:
    """An agent whose every answer looks new to the Guard, unless `answer` is set."""

    def __init__(self, guard, test):
        self.test, self.answer, self.words = test, None, random.Random(1)
        self.read, self.write = (guard.tool(self._answer, name=name) for name in ("read", "write"))

    def _answer(self, page):
        self.test.advance(1)
        return self.answer or " ".join("".join(self.words.choices("bcdaeiou", k=6)) for _ in range(20))


def stop_reading(guard, ago, page="a", tool="read"):
    send(guard, ago=ago, ttl=3600, tool=tool, call=call_signature("read", {"page": page}))


@pytest.fixture
def unseeing(rehearse):
    guard, test = rehearse()
    guard._engine._local_loops = False
    with guard.session("s"):
        yield guard, Reader(guard, test)


@pytest.mark.parametrize("late", [1, 5, 40, RECENT_CALLS + 10])
def test_a_stop_holds_however_late_while_a_loop_that_the_guard_takes_for_progress_goes_on(unseeing, late):
    guard, agent = unseeing
    for _ in range(8 + late):
        agent.read("a")
    stop_reading(guard, ago=late - 0.5)
    assert isinstance(refusal(agent.read, "a"), tripcoil.Stopped)


@pytest.mark.parametrize("tool", ["read", "docs_read", None])
def test_a_late_stop_holds_while_a_reworded_loop_goes_on(unseeing, tool):
    guard, agent = unseeing
    for page in "abcdefghijkl":
        agent.read(page)
    stop_reading(guard, ago=3.5, page="h", tool=tool)
    assert isinstance(refusal(agent.read, "m"), tripcoil.Stopped)


@pytest.mark.parametrize("tool", ["read", "write"])
def test_a_late_stop_is_ignored_while_the_agent_does_other_work_and_holds_if_it_goes_back(unseeing, tool):
    guard, agent = unseeing
    for _ in range(8):
        agent.read("a")
    getattr(agent, tool)("b")
    stop_reading(guard, ago=1.5)
    assert getattr(agent, tool)("c") and agent.read("a")
    assert isinstance(refusal(agent.read, "a"), tripcoil.Stopped)


def test_a_late_stop_is_ignored_once_the_stuck_call_gives_something_new(unseeing):
    guard, agent = unseeing
    agent.answer = "The page is locked."
    for _ in range(8):
        agent.read("a")
    agent.answer = None
    agent.read("a")
    stop_reading(guard, ago=1.5)
    assert agent.read("a")


@pytest.mark.parametrize("known_by", [{"call_id": "call-1"}, {"call": call_signature("broken", {"id": "call-1"})}])
def test_a_command_finds_the_right_one_of_two_siblings(guard, known_by):
    tools = Tools(guard)
    with guard.session("s") as session:
        stuck, healthy = session.agent("worker"), session.agent("worker")
        call_with_id(stuck, "call-1"), call_with_id(healthy, "call-2")
        send(guard, agent="worker", **known_by)
        with healthy:
            assert tools.fetch(1)
        with stuck:
            assert refusal(tools.fetch, 1)


@pytest.mark.parametrize("spelling", [{"id": 1}, {"id": 1, "full": False}, 1])
def test_a_block_matches_however_the_trace_spelt_the_arguments(guard, spelling):
    fetch = guard.tool(lambda id, full=False: id, name="fetch")
    with guard.session("s"):
        send(guard, "block", "call", tool="fetch", call=call_signature("fetch", spelling))
        assert refusal(fetch, 1)
        assert fetch(2)


def test_a_command_for_the_trace_reaches_the_session_inside_it(guard):
    tracer, tools = TracerProvider().get_tracer("test"), Tools(guard)
    with tracer.start_as_current_span("run") as span, guard.session("s"):
        send(guard, session=f"{span.get_span_context().trace_id:032x}")
        assert refusal(tools.fetch, 1)
    with tracer.start_as_current_span("another"), guard.session("other"):
        assert tools.fetch(1)


@pytest.mark.parametrize("server_first", [True, False])
def test_a_step_seen_by_both_draws_one_nudge(rehearse, server_first):
    guard, test = rehearse()
    search, advice = guard.tool(lambda query: "Nothing new is known of refunds today.", name="search"), []
    with guard.session("s") as session:
        for round in itertools.count():
            search("refunds")
            if round == 1 and server_first:
                send(guard, "nudge")
            advice.append(ask_model(session).advice)
            if test.commands:
                break
        send(guard, "nudge")
        advice.append(ask_model(session).advice)
    assert [command.action for command in test.commands] == ["nudge"]
    assert len(list(filter(None, advice))) == 1


def test_a_step_seen_by_both_draws_one_backoff(rehearse):
    guard, test = rehearse(top="services: {bank: {tools: [rates]}}")
    tools, backoff = Tools(guard), {"tool": "rates", "service": "bank", "ago": 5}
    with guard.session("s"):
        tools.down = RuntimeError("429 too many requests")
        attempt(tools.rates, "EUR")
        tools.down = None
        test.advance(5)
        send(guard, "pause", "tool", "service.backoff", **backoff)
        assert tools.rates("EUR")
        test.advance(30)
        send(guard, "pause", "tool", "service.backoff", **backoff)  # another process's step
        assert isinstance(refusal(tools.rates, "USD"), tripcoil.Paused)


def test_a_shadow_command_is_not_obeyed(guard):
    with guard.session("s"):
        send(guard, shadow=True)
        assert Tools(guard).fetch(1)
