"""How long a person waits for the command line, and an agent for /v1/check."""

import json
import statistics
import sys
import time

from benchmarks.measure import BATCH, Row, cpu_seconds, over_http, percentile, timed
from benchmarks.traffic import Traffic, as_json
from tests.support.servers import TRIPCOIL, Server

LARGE_REPLAY = 100_000  # spans
STARTS = {
    "Python alone": "pass",
    "import tripcoil": "import tripcoil",
    "import tripcoil, and make a Guard": "import tripcoil; tripcoil.Guard()",
}


def run(setup):
    repeats = setup.size(5, 1)
    for what, code in STARTS.items():
        wall, cpu, _ = min(timed(sys.executable, "-c", code) for _ in range(repeats))
        yield Row(what, wall * 1e3, "ms", f"CPU {cpu * 1e3:.0f} ms")
    yield from serving(setup)
    for traffic in setup.traffics[: setup.size(None, 1)]:
        yield from offline(setup, traffic)


def serving(setup):
    timed(*TRIPCOIL, "--help")  # which compiles every command
    server, began = Server(setup.folder(), policy=setup.policy()), time.perf_counter()
    server.start()
    try:
        yield Row("serve, until ready", time.perf_counter() - began, "s", f"CPU {cpu_seconds(server):.2f} s")
        setup.await_model(server)
        with over_http(server.control, "application/json", "/v1/check") as send:
            delays = []
            for number in range(setup.size(2000, 20)):
                body = json.dumps({"session": f"s{number % 50}", "tool": "read", "arguments": {"page": number}})
                began = time.perf_counter()
                send(body.encode())
                delays.append((time.perf_counter() - began) * 1e3)
        yield Row("POST /v1/check, median", statistics.median(delays), "ms", f"p99 {percentile(delays, 99):.2f}")
    finally:
        server.stop()


def replayed(traffic, traces, policy):
    """Writes the traffic to `traces`, and returns what its replay printed."""
    batches = traffic.batches(BATCH)
    with traces.open("wb") as file:
        file.writelines(as_json(batch) + b"\n" for batch in batches)
    wall, cpu, printed = timed(*TRIPCOIL, "replay", "--json", traces, "--policy", policy)
    spans = sum(map(len, batches))
    note = f"{traces.stat().st_size / 1e6:.0f} MB in {wall:.1f} s with its start; CPU {cpu:.1f} s"
    yield Row(f"{traffic.name}: replay --json of {spans:,} spans", spans / wall, "spans/s", note)
    return printed


def offline(setup, traffic):
    folder = setup.folder()
    traces, policy, labels = folder / "traces.jsonl", folder / "policy.yaml", folder / "labels.csv"
    policy.write_text(setup.policy())
    given = traces, "--policy", policy
    if not setup.quick:
        yield from replayed(Traffic.of(traffic.name, traffic.runs, LARGE_REPLAY), traces, policy)
    printed = yield from replayed(traffic, traces, policy)
    reports = [json.loads(line) for line in printed.splitlines()]
    longest = max(reports, key=lambda report: report["tool_calls"])["session"]
    # The labels matter only in that there is something to tune for: a long run counts as stuck.
    middle = statistics.median(report["tool_calls"] for report in reports)
    rows = [f"{each['session']},{'stuck' if each['tool_calls'] > middle else 'healthy'}" for each in reports]
    labels.write_text("\n".join(["session,label", *rows]))
    others = {
        "replay, with its report": ["replay"],
        "explain": ["explain", longest],
        f"tune on {len(reports):,} runs": ["tune", "--labels", labels, "--out", folder / "tuned.yaml"],
    }
    for what, command in list(others.items())[: setup.size(None, 2)]:
        wall, cpu, _ = timed(*TRIPCOIL, *command, *given)
        yield Row(f"{traffic.name}: {what}", wall, "s", f"CPU {cpu:.1f} s")
