"""Does anything grow? Short sessions, and one very long one, at a steady rate against an embedded server on loopback.

    python -m benchmarks.soak [--minutes 20] [--sessions 1000000] [--steps 100000]

Retention is a minute, so that a run holds many lifetimes. It ends with status 1 if it falls short or anything grows.
"""

import argparse
import statistics
import sys
import tempfile
import time
from typing import NamedTuple

import psutil

from tests.kafka.cluster import export
from tests.support import flood
from tests.support.servers import serving

POLICY = """
loops: {embeddings: null}
retention: {idle_sessions: 30s, history: 60s}
workflows: {"*": {budgets: {steps: 1e9, cost_usd: 1e9}}}
"""
SESSIONS_A_REQUEST = 230
STUCK_ONE_IN = 1000
LONG = 0
SAMPLES = 40
TOLERATED = 1.1


class Sample(NamedTuple):
    seconds: float
    sessions: int
    memory_mb: float
    disk_mb: float
    cpu_seconds: float
    open_files: int


def soak(server, seconds, sessions, steps):
    """Yields samples. A server that falls behind gets no more than it takes."""
    process, began = psutil.Process(server.process.pid), time.monotonic()
    sent = turns = sampled = 0
    while sent < sessions and time.monotonic() - began < seconds * 1.05:
        time.sleep(max(began + seconds * sent / sessions - time.monotonic(), 0))
        short = range(sent + 1, min(sent + SESSIONS_A_REQUEST, sessions) + 1)
        stuck = [flood.turn(each, stuck=True) for each in short if each % STUCK_ONE_IN == 0 for _ in range(3)]
        long = [LONG] * (steps // 2 * short[-1] // sessions - turns)
        body = flood.request([*short, *long]) + b"".join(stuck)
        while (status := export(server, body)) != 200:
            assert status == 503, (status, server.log)
            time.sleep(1)
        sent, turns, elapsed = short[-1], turns + len(long), time.monotonic() - began
        if elapsed >= (sampled + 1) * seconds / SAMPLES or sent == sessions:
            sampled += 1
            disk = sum(file.stat().st_size for file in server.data_dir.iterdir())
            memory, cpu = process.memory_info().rss, sum(process.cpu_times()[:2])
            yield Sample(elapsed, sent, memory / 1e6, disk / 1e6, cpu, process.num_fds())


def quarters(samples):
    """Each measure in the second quarter of the run, when retention has set in, and in the last."""
    size = len(samples) // 4
    parts = samples[size : 2 * size], samples[-size:]
    for measure in ("memory_mb", "disk_mb", "open_files"):
        yield measure, *(statistics.median(getattr(each, measure) for each in part) for part in parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--sessions", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=100_000, help="of the long session")
    asked = parser.parse_args()
    samples = []
    with tempfile.TemporaryDirectory() as folder, serving(folder, policy=POLICY) as server:
        print(*(f"{name:>12}" for name in Sample._fields))
        for sample in soak(server, asked.minutes * 60, asked.sessions, asked.steps):
            samples.append(sample)
            print(*(f"{value:12,.0f}" for value in sample), flush=True)
        long = server.session(flood.name(LONG))
    steps = long["model_calls"] + long["tool_calls"]
    print(f"{samples[-1].sessions:,} short sessions, and one of {steps:,} steps, in {samples[-1].seconds:,.0f} s")
    failed = samples[-1].sessions < asked.sessions or steps < asked.steps
    for measure, early, late in quarters(samples):
        failed |= late > early * TOLERATED
        print(f"{measure}: {early:,.0f} in the second quarter, {late:,.0f} in the last")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
