"""Does anything grow? Short sessions, and one very long one, at a steady rate against a server on loopback.

    python -m benchmarks.soak [--host embedded|kafka] [--minutes 20] [--sessions 1000000] [--steps 100000]

Retention is a minute, on Kafka's topics too, so that a run holds many lifetimes. It ends with status 1 if it falls
short or anything grows.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.growth import memory, processes, stays_flat
from benchmarks.measure import cpu_seconds, metric
from tests.kafka.cluster import deployed, export
from tests.support import flood, kafka
from tests.support.parts import eventually
from tripcoil.streams.kafka.topics import TOPICS, ensure_topics

POLICY = """
loops: {embeddings: null}
retention: {idle_sessions: 30s, history: 60s}
workflows: {"*": {budgets: {steps: 1e9, cost_usd: 1e9}}}
"""
SHORTENED = {"retention.ms": "60000", "delete.retention.ms": "30000", "segment.ms": "10000"}
PROMPT_BROKER = {"log.retention.check.interval.ms": 2000, "log.cleaner.backoff.ms": 2000}
SESSIONS_A_REQUEST = 230
STUCK_ONE_IN, STUCK_TURNS = 1000, 3
LONG = 0  # the long session's number
SAMPLES = 80


@contextmanager
def running(folder, host):
    if host == "embedded":
        with deployed(folder, host, POLICY) as roles:
            yield roles
        return
    broker = kafka.Broker(folder / "broker", PROMPT_BROKER)
    try:
        topics = kafka.Namespace(broker.start(), partitions=6)
        for settings in TOPICS.values():  # only what tripcoil itself sets, so a topic that it keeps for ever would show
            settings.update({key: ms for key, ms in SHORTENED.items() if settings.get(key, -1) != -1})
        asyncio.run(ensure_topics(topics.connection))
        with deployed(folder, host, POLICY, topics) as roles:
            yield roles
    finally:
        broker.kill()


def send(collector, seconds, sessions, steps):
    """Yields the short sessions sent so far. A server that falls behind gets no more than it takes."""
    began, sent, turns = time.monotonic(), 0, 0
    while sent < sessions and time.monotonic() - began < seconds * 1.05:
        time.sleep(max(began + seconds * sent / sessions - time.monotonic(), 0))
        short = range(sent + 1, min(sent + SESSIONS_A_REQUEST, sessions) + 1)
        stuck = [flood.turn(each, stuck=True) for each in short if each % STUCK_ONE_IN == 0 for _ in range(STUCK_TURNS)]
        long = [LONG] * (steps // 2 * short[-1] // sessions - turns)
        body = flood.request([*short, *long]) + b"".join(stuck)
        while (status := export(collector, body)) != 200:
            assert status == 503, (status, collector.log)
            time.sleep(1)
        sent, turns = short[-1], turns + len(long)
        yield sent


def sizes(roles):
    """All that must not grow."""
    files = (file for server in roles.processes.values() for file in server.data_dir.rglob("*") if file.is_file())
    found = memory(roles) | {"folders MB": kafka.bytes_in(files) / 1e6}
    if roles.topics:
        found["TMPDIR MB"] = metric(roles.processor, "tripcoil_state_bytes") / 1e6
        for kind, policy in [("logs", "delete"), ("compacted", "compact")]:
            names = [name for name, settings in TOPICS.items() if settings["cleanup.policy"] == policy]
            found[f"{kind} MB"] = sum(map(roles.topics.stored, names)) / 1e6
    return found | {"open files": sum(process.num_fds() for process in processes(roles).values())}


def soak(roles, seconds, sessions, steps):
    """Prints samples as it goes. Returns them, and the number of short sessions that were sent."""
    print(*(f"{name:>12}" for name in ["seconds", "sessions", "CPU seconds", *sizes(roles)]))
    began, samples = time.monotonic(), []
    for sent in send(roles.collector, seconds, sessions, steps):
        if (elapsed := time.monotonic() - began) >= (len(samples) + 1) * seconds / SAMPLES or sent == sessions:
            samples.append(sizes(roles))
            row = elapsed, sent, cpu_seconds(*roles.processes.values()), *samples[-1].values()
            print(*(f"{value:12,.0f}" for value in row), flush=True)
    return samples, sent


def judged_whole(roles, sessions, steps):
    def long_steps():
        report = roles.control.session(flood.name(LONG))
        return report["model_calls"] + report["tool_calls"]

    expected = 2 * (sessions + sessions // STUCK_ONE_IN * STUCK_TURNS + steps // 2)
    try:
        eventually(lambda: metric(roles.processor, "tripcoil_steps_total") >= expected and long_steps() >= steps - 1)
    except AssertionError:
        print("Not all of it was sent and judged in time.")
    judged = metric(roles.processor, "tripcoil_steps_total")
    print(f"{judged:,.0f} steps of {expected:,} were judged, {long_steps():,} of them in the long session")
    return judged == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--host", choices=["embedded", "kafka"], default="embedded")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--sessions", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=100_000, help="of the long session")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), asked.host) as roles:
        samples, sent = soak(roles, asked.minutes * 60, asked.sessions, asked.steps)
        print(f"{sent:,} short sessions were sent")
        whole = judged_whole(roles, asked.sessions, asked.steps)
    return 0 if stays_flat(samples) and whole else 1


if __name__ == "__main__":
    sys.exit(main())
