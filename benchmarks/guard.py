"""What a Guard adds to each of the traffic's tool calls, beside OpenHands' stuck detector on the same calls."""

import json
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import tripcoil
from benchmarks.measure import Row
from tests.frameworks.environments import Environment, cached
from tests.support.parts import program
from tripcoil.collector.dialects.values import text
from tripcoil.collector.records import Batch
from tripcoil.collector.translate import read_traces
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Kind

OPENHANDS = "openhands-sdk==1.58.2"


class Failed(Exception):
    pass


def run(setup):
    (policy := setup.folder() / "policy.yaml").write_text("mode: shadow")  # so that every recorded call runs
    for traffic in setup.traffics:
        runs = [calls for spans in traffic.runs if (calls := tool_calls(spans))]
        count, checks = sum(map(len, runs)), []
        with tripcoil.Guard(policy=policy) as guard:
            ours = sum(guarded(guard, str(number), calls, checks) for number, calls in enumerate(runs)) / count * 1e6
        began = time.thread_time()
        for name, arguments, _, _ in (call for calls in runs for call in calls):
            call_signature(name, arguments)
        hashing = f"hashing its arguments would take {(time.thread_time() - began) / count * 1e6:.1f} µs"
        yield Row(f"{traffic.name}: the check before a call, median", statistics.median(checks) * 1e6, "µs", hashing)
        yield Row(f"{traffic.name}: check and record", ours, "µs", f"{count:,} calls in {len(runs):,} runs")
        if not setup.quick:
            theirs, events = (seconds / count * 1e6 for seconds in openhands(runs, setup.folder()))
            note = (
                f"a Guard takes {ours / theirs:.2f}x that; logging the two events that it reads takes {events:.0f} µs"
            )
            yield Row(f"{traffic.name}: OpenHands' detector", theirs, "µs", note)


def tool_calls(spans):
    calls = [call for trace in read_traces(Batch(spans), Policy(), None).values() for call in trace]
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


def guarded(guard, session, calls, checks):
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
