"""What a Guard adds to each of the traffic's tool calls, beside OpenHands' stuck detector on the same calls."""

import asyncio
import json
import random
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from msgspec import structs

import tripcoil
from benchmarks.measure import Row
from tests.frameworks.environments import Environment, cached
from tests.support.parts import eventually, program
from tripcoil.collector.dialects.values import text
from tripcoil.collector.records import Batch
from tripcoil.collector.time_slices import finish
from tripcoil.collector.translate import read_calls
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Kind

OPENHANDS = "openhands-sdk==1.58.2"
SHADOW = "mode: shadow"  # so that every recorded call runs
OTHERS = 10_000
LARGE = {
    "rows": lambda: [
        {"id": row, "name": f"customer {row}", "amount": round(random.uniform(0, 500), 1), "paid": row % 2 == 0}
        for row in range(1650)
    ],
    "floats": lambda: [random.gauss(0, 0.1) for _ in range(5000)],
}


class Failed(Exception):
    pass


def run(setup):
    (policy := setup.folder() / "policy.yaml").write_text(SHADOW)
    for traffic in setup.traffics:
        runs = [calls for spans in traffic.runs if (calls := tool_calls(spans))]
        count = sum(map(len, runs))
        hashing = f"hashing its arguments would take {seconds_to_hash(runs) / count * 1e6:.1f} µs"
        with tripcoil.Guard(policy=policy) as guard:
            check, ours = measured(guard, runs, guarded)
        yield Row(f"{traffic.name}: the check before a call, median", check, "µs", hashing)
        yield Row(f"{traffic.name}: check and record", ours, "µs", f"{count:,} calls in {len(runs):,} runs")
        with tripcoil.Guard(policy=policy) as guard:
            yield both(f"{traffic.name}: the same, async", *measured(guard, runs, awaited))
        with setup.server(policy=SHADOW) as server, tripcoil.Guard(server.control) as guard:
            stop_others(guard)
            what = f"{traffic.name}: connected, with {OTHERS:,} other sessions stopped"
            yield both(what, *measured(guard, runs, guarded))
        if not setup.quick:
            theirs, events = (seconds / count * 1e6 for seconds in openhands(runs, setup.folder()))
            note = (
                f"a Guard takes {ours / theirs:.2f}x that; logging the two events that it reads takes {events:.0f} µs"
            )
            yield Row(f"{traffic.name}: OpenHands' detector", theirs, "µs", note)
    with tripcoil.Guard(policy=policy) as guard:
        guarded_models(guard, [0], [])  # loads the prices
        yield both("a model call, priced", *measured(guard, [range(40)] * setup.size(200, 2), guarded_models))
        yield from large_arguments(guard, setup.size(30, 2))


def large_arguments(guard, repeats):
    for what, make in LARGE.items():
        medians = []
        for risk in ("R0", "R3"):
            tool, seconds = guard.tool(lambda data: "ok", name=f"load_{risk}", risk=risk), []
            for number in range(repeats):
                with guard.session(f"{what} {risk} {number}"):
                    data, began = make(), time.thread_time()
                    tool(data)
                    seconds.append(time.thread_time() - began)
            medians.append(statistics.median(seconds) * 1e3)
        yield Row(f"a read with 100 KB of {what}", medians[0], "ms", f"a write takes {medians[1]:.2f} ms")


def both(what, check, whole):
    return Row(what, whole, "µs", f"of which the check takes {check:.1f} µs")


def measured(guard, runs, play):
    """In µs: the median time until a call may start, and the mean CPU for a whole call."""
    checks, seconds = [], 0.0
    for number, calls in enumerate(runs):
        seconds += play(guard, calls, checks, str(number))
    return statistics.median(checks) * 1e6, seconds / len(checks) * 1e6


def seconds_to_hash(runs):
    began = time.thread_time()
    for name, arguments, _, _ in (call for calls in runs for call in calls):
        call_signature(name, arguments)
    return time.thread_time() - began


def stop_others(guard):
    """They are handed to the Guard as its link would, once the server's first word has come."""
    eventually(lambda: guard.state == "connected")
    times = {"step_time": as_datetime(time.time()), "expires_at": as_datetime(time.time() + 3600)}
    stop = Command(id="", action=Action.STOP, scope=Scope.TURN, rule="repeat", reason="", **times)
    guard._engine.receive(structs.replace(stop, id=str(number), session=f"other-{number}") for number in range(OTHERS))


def tool_calls(spans):
    calls = [call for trace in finish(read_calls(Batch(spans), Policy(), None)).values() for call in trace]
    return [
        (
            call.name,
            call.arguments if type(call.arguments) is dict else {"input": call.arguments},
            text(call.result),
            call.error,
        )
        for call in sorted(calls, key=lambda call: call.end)
        if call.kind is Kind.TOOL
    ]


def guarded(guard, calls, checks, session):
    """The CPU for a run's calls. Adds to `checks` the time from each call to the first line of its tool."""

    def body(**_):
        checks.append(time.perf_counter() - called)
        if error is not None:
            raise Failed(error)
        return result

    tools = {name: guard.tool(body, name=name) for name in {call[0] for call in calls}}
    with guard.session(session):
        began = time.thread_time()
        for name, arguments, result, error in calls:  # noqa: B007 (the body reads them)
            with suppress(Failed):
                called = time.perf_counter()
                tools[name](**arguments)
        return time.thread_time() - began


def awaited(guard, calls, checks, session):
    async def play():
        async def body(**_):
            checks.append(time.perf_counter() - called)
            if error is not None:
                raise Failed(error)
            return result

        tools = {name: guard.tool(body, name=name) for name in {call[0] for call in calls}}
        async with guard.session(session):
            began = time.thread_time()
            for name, arguments, result, error in calls:  # noqa: B007
                with suppress(Failed):
                    called = time.perf_counter()
                    await tools[name](**arguments)
            return time.thread_time() - began

    return asyncio.run(play())


def guarded_models(guard, calls, checks, session="first"):
    with guard.session(session) as turn:
        began = time.thread_time()
        for number in calls:
            called = time.perf_counter()
            with turn.model_call("gpt-4o", input_tokens=1200 + 300 * number, output_tokens=500) as call:
                checks.append(time.perf_counter() - called)
                call.record(input_tokens=1180 + 300 * number, output_tokens=42, tools=["fetch"])
        return time.thread_time() - began


def openhands(runs, folder):
    """Its CPU for the same calls, in an environment of its own, since it needs Python 3.12."""
    uv = program("uv", "see https://docs.astral.sh/uv/")

    def build(venv):
        subprocess.run([uv, "venv", "--quiet", "--no-project", "--python", "3.12", venv], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", venv, OPENHANDS], check=True)

    venv = cached("openhands", [OPENHANDS], build)
    (calls := folder / "calls.json").write_text(json.dumps(runs))
    environment = Environment(venv, venv / "bin", str(venv / "bin/python"))
    return map(float, environment.run(Path(__file__).with_name("openhands_peer.py"), calls).stdout.split()[-2:])
