"""The decorator and the session, with no server."""

import asyncio
import inspect
import pickle
import subprocess
import sys
import threading
import typing

import pytest

import tripcoil
from tests.guard.support import Tools, ask_model, attempt, refusal
from tripcoil.detectors.command import MARKER


def test_a_loop_is_blocked_then_stopped_and_the_next_turn_is_free(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    with guard.session("s"):
        outcomes = [type(attempt(tools.broken, 7)) for _ in range(8)]
        assert isinstance(attempt(tools.fetch, 1), tripcoil.Stopped)
    assert outcomes[:4] == [LookupError] * 3 + [tripcoil.Blocked]
    assert outcomes[-1] is tripcoil.Stopped
    with guard.session("s"):
        assert isinstance(attempt(tools.broken, 7), LookupError)


def test_a_block_covers_one_call_and_progress_lifts_it(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    with guard.session("s"):
        blocked = [refusal(tools.broken, 7) for _ in range(4)][-1]
        assert str(blocked).startswith(MARKER)
        assert pickle.loads(pickle.dumps(blocked)).command == blocked.command
        assert tools.fetch(1)
        assert not refusal(tools.broken, 7)


def test_a_long_healthy_run_draws_nothing(rehearse):
    guard, test = rehearse()
    tools = Tools(guard)
    with guard.session("s") as session:
        for number in range(150):
            assert not ask_model(session).advice
            tools.fetch(f"INV-{number}")
    assert not test.commands


def test_siblings_of_one_name_loop_apart(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    with guard.session("s") as session:
        stuck, healthy = session.agent("worker"), session.agent("worker")
        with stuck:
            assert isinstance([attempt(tools.broken, 7) for _ in range(8)][-1], tripcoil.Stopped)
        with healthy:
            assert isinstance(attempt(tools.broken, 7), LookupError)
        assert tools.fetch(1)


def test_agents_that_follow_one_another_are_not_nested(rehearse):
    guard, test = rehearse("{budgets: {depth: 2}}")
    tools = Tools(guard)
    with guard.session("s") as session:
        for number in range(20):
            with session.agent("worker") as worker:
                ask_model(worker)
                tools.fetch(number)
    assert not test.commands


async def test_async_tools_and_sessions_stay_apart(rehearse):
    guard, _ = rehearse("{budgets: {steps: 3}}")

    @guard.tool(risk="R1")
    async def fetch(id):
        await asyncio.sleep(0)
        return id

    async def converse(session, calls):
        async with guard.session(session):
            return await asyncio.gather(*map(fetch, range(calls)), return_exceptions=True)

    short, long = await asyncio.gather(converse("short", 3), converse("long", 5))
    assert short == long[:3] == [0, 1, 2]
    assert all(isinstance(each, tripcoil.Stopped) for each in long[3:])


def test_the_signature_is_kept_but_for_the_key():
    guard = tripcoil.Guard()

    def send(to: str, idempotency_key: str, /, *rest: int, copy: bool = False) -> tuple:
        """Sends."""
        return to, idempotency_key, rest, copy

    async def read(id: str) -> dict: ...

    assert inspect.signature(guard.tool(read)) == inspect.signature(read)
    assert inspect.iscoroutinefunction(guard.tool(read))
    guarded = guard.tool(risk="R3")(send)
    assert (guarded.__name__, guarded.__doc__) == ("send", "Sends.")
    assert (
        list(inspect.signature(guarded).parameters)
        == list(typing.get_type_hints(guarded))[:-1]
        == ["to", "rest", "copy"]
    )
    with guard.session("s"):
        to, key, rest, copy = guarded("ann", 1, 2, copy=True)
    assert (to, len(key), rest, copy) == ("ann", 32, (1, 2), True)


def test_a_methods_receiver_is_no_argument(rehearse):
    guard, _ = rehearse()

    class Billing:
        @guard.tool
        def fetch(self, id):
            raise LookupError(id)

    clients = [Billing() for _ in range(4)]
    with guard.session("s"):
        assert [refusal(client.fetch, 7) for client in clients][-1].command.reason.startswith("fetch(id=7)")


class Hostile(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("make", [Hostile, circular, object, lambda: "\ud800", lambda: b"\xff", lambda: {1: {2}}])
@pytest.mark.parametrize("risk", [None, "R3"])
def test_odd_values_pass_through(make, risk):
    guard, value = tripcoil.Guard(), make()
    echo = guard.tool(lambda value: value, name="echo", risk=risk)

    @guard.tool
    def fail():
        raise Hostile

    with guard.session("s"):
        assert echo(value) is value
        assert isinstance(attempt(fail), Hostile)


def test_writes_whose_arguments_cannot_be_compared_are_not_taken_for_one(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    with guard.session("s"):
        assert tools.send_email("ann", circular()) != tools.send_email("bob", circular())


def test_outside_a_session_reads_run_and_writes_are_refused(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    assert tools.fetch(1)
    assert "outside any session" in refusal(tools.send_email, "ann").command.reason
    guard.override("disable", tool="fetch")
    assert refusal(tools.fetch, 1)


async def test_timeouts_cut_calls_short(rehearse):
    guard, _ = rehearse("{tools: {'*': {timeout: 0.01}}}")
    gate = threading.Event()

    @guard.tool(risk="R3")
    def send():
        gate.wait()

    @guard.tool
    async def read():
        await asyncio.Event().wait()

    with guard.session("s"):
        with pytest.raises(TimeoutError, match="send timed out"):
            send()
        with pytest.raises(TimeoutError, match="read timed out"):
            await read()
        assert refusal(send).command.rule == "risk.unknown_outcome"
    gate.set()


@pytest.mark.parametrize(
    ("annotations", "risk"),
    [({"readOnlyHint": True, "openWorldHint": False}, 0), ({"readOnlyHint": True}, 1), ({"destructiveHint": True}, 2)],
)
def test_mcp_annotations_give_a_risk_and_never_deduplicate(rehearse, annotations, risk):
    guard, _ = rehearse()
    ran = []
    tool = guard.tool(lambda: ran.append(1), name="tool", annotations=annotations)
    with guard.session("s"):
        guard.override("disable", risk=f"R{risk + 1}")
        tool(), tool()
        guard.override("disable", risk=f"R{risk}")
        assert refusal(tool)
    assert len(ran) == 2


def test_mistakes_are_named(tmp_path):
    guard = tripcoil.Guard()
    (policy := tmp_path / "policy.yaml").write_text("workflows:\n  a: {budget: 1}\n")
    for mistake, said in [
        (lambda: tripcoil.Guard("localhost:4319"), "http://HOST"),
        (lambda: tripcoil.Guard(control="http://127.0.0.1:1"), "kafka://"),
        (lambda: tripcoil.Guard(policy=policy), "policy.yaml:2"),
        (lambda: guard.tool(risk="high"), "R0, R1"),
        (lambda: guard.tool("fetch"), "takes a function"),
        (lambda: guard.tool(lambda: (yield), name="rows"), "generator"),
        (lambda: guard.session(""), "needs an id"),
        (lambda: guard.session("s").model_call("m", cost_usd=float("nan")), "cost_usd"),
        (lambda: guard.override("kill"), "needs session"),
        (tripcoil.idempotency_key, "inside a guarded tool"),
    ]:
        assert said in str(attempt(mistake))


def test_a_guard_alone_loads_no_server_model_or_framework():
    code = "import sys, tripcoil; g = tripcoil.Guard()\nwith g.session('s'): g.tool(len)('a')\nprint(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    heavy = {"aiohttp", "asyncio", "grpc", "numpy", "opentelemetry", "sqlite3", "yaml", "tripcoil.streams"}
    assert not loaded & heavy


def test_a_call_works_while_another_thread_is_importing_asyncio(monkeypatch):
    guard = tripcoil.Guard()
    with monkeypatch.context() as importing:
        importing.setitem(sys.modules, "asyncio", type(sys)("asyncio"))
        with guard.session("s"):
            assert guard.tool(len)("ab") == 2


PRICED_EARLY = """
import os, sys, time, tripcoil

guard = tripcoil.Guard()
while "genai_prices" not in sys.modules:
    time.sleep(0.001)
if child := os.fork():  # while the thread is importing
    assert os.waitpid(child, 0)[1] == 0
before = set(sys.modules)
with guard.session("s") as session, session.model_call("gpt-4o-mini", input_tokens=1000) as call:
    call.record(input_tokens=1000, output_tokens=10)
assert not [name for name in set(sys.modules) - before if not name.startswith("tripcoil")]
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_prices_are_loaded_before_the_first_model_call_and_a_fork_meanwhile_gets_them_whole():
    subprocess.run([sys.executable, "-c", PRICED_EARLY], check=True, timeout=60)


def test_results_that_hide_their_content_are_not_taken_for_equal(rehearse):
    guard, test = rehearse()

    class Response:
        def __repr__(self):
            return "<Response [200]>"

    get = guard.tool(lambda url: Response(), name="get")
    with guard.session("s"):
        for page in range(100):
            get(f"https://example.com/{page}")
    assert not test.commands


async def test_calls_that_a_tools_own_code_makes_are_no_loop(rehearse):
    guard, test = rehearse()
    token = guard.tool(lambda: "abc", name="token")

    @guard.tool
    async def balance(customer):
        for _ in range(10):
            token()
            await asyncio.sleep(0)
        return f"customer {customer} owes {customer * 17}"

    with guard.session("s"):
        assert len(set(await asyncio.gather(*map(balance, range(30))))) == 30
    assert not test.commands


def test_inner_calls_hide_no_loop_of_their_tool_nor_of_a_model_inside_it(rehearse):
    guard, _ = rehearse()
    tools, numbers = Tools(guard), iter(range(100))
    outer = guard.tool(lambda: tools.fetch(next(numbers)) and "the same", name="outer")
    with guard.session("s"):
        assert any(refusal(outer) for _ in range(10))

    @guard.tool
    def helper():
        ask_model(session)
        return any(refusal(tools.broken, 7) for _ in range(5))

    with guard.session("t") as session:
        assert helper()
