"""Measures a host's capacity, offers it twice that on loopback, and reports what senders and everyone else saw.

    python -m benchmarks.overload [--host embedded|kafka] [--minutes N]

It ends with status 1 if an answer is neither success nor a call to retry, memory grows, something that was
acknowledged is not judged, or a bystander does not get through.
"""

import argparse
import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.growth import memory, stays_flat
from benchmarks.measure import cpu_seconds, metric
from tests.kafka.cluster import deployed
from tests.server.agent import Agent
from tests.support import flood
from tests.support.parts import eventually
from tests.support.senders import GRPC_RETRY, HTTP_RETRY, OK, senders
from tests.support.traffic import Run

POLICY = """
loops: {embeddings: null}
retention: {idle_sessions: 10s, history: 15s}
workflows: {"*": {tools: {refund: {risk: R3}}}}
"""
SESSIONS_A_REQUEST = 256
SPANS_A_REQUEST = 2 * SESSIONS_A_REQUEST
MEASURED_FOR = 45.0  # well past the retention, since expiry takes its share
AHEAD = 8  # requests that are sent and not yet judged, while capacity is measured

_firsts = itertools.count(1, SESSIONS_A_REQUEST)


def next_request():
    first = next(_firsts)
    return flood.request(range(first, first + SESSIONS_A_REQUEST))


def judged(roles):
    return metric(roles.processor, "tripcoil_steps_total")


async def saturate(roles):
    """Returns the spans sent. It keeps pace with the verdicts, since Kafka acknowledges far sooner."""
    began, sent = time.monotonic(), 0
    async with senders(roles.collector) as send:
        while time.monotonic() - began < MEASURED_FOR:
            for _ in range(AHEAD):
                sent += SPANS_A_REQUEST * (await send.by_http(next_request()) == OK)
            eventually(lambda sent=sent: judged(roles) >= sent - AHEAD * SPANS_A_REQUEST, timeout=120)
    return sent


async def offer(collector, rate, seconds):
    """By the clock, whatever the answers. Nothing is sent again."""
    began, asked = time.monotonic(), []
    async with senders(collector) as send:
        for way in itertools.cycle([send.by_http, send.by_grpc]):
            if time.monotonic() - began >= seconds:
                break
            asked.append(asyncio.create_task(way(next_request())))
            await asyncio.sleep(began + len(asked) * SPANS_A_REQUEST / rate - time.monotonic())
        return Counter(await asyncio.gather(*asked))


class Bystanders:
    """A quiet tenant's agent and an operator. Each deed fails on any answer but success."""

    def __init__(self, roles):
        self._roles = roles
        self.spans, self.waits, self.failures = 0, defaultdict(list), Counter()

    def loop_is_halted(self):
        run = Run(**{"tripcoil.tenant": "quiet"})
        for _ in range(3):
            run.tool("fetch", {"id": 7}, error="no such invoice")
        self._roles.collector.export(run.take())
        self.spans += 6
        Agent(self._roles.control, session=run.session).answered("block", "fetch", {"id": 7})

    def kill_is_obeyed(self):
        agent = Agent(self._roles.control)
        self._roles.control.override("kill", session=agent.session)
        agent.answered("stop")

    def write_is_claimed(self):
        assert Agent(self._roles.control).check("refund", {})["claim"]

    def console_lists_sessions(self):
        assert self._roles.control.as_operator("/v1/sessions")["sessions"]

    def watch(self, seconds):
        """Returns samples of the servers' memory."""
        samples, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            for deed in (self.loop_is_halted, self.kill_is_obeyed, self.write_is_claimed, self.console_lists_sessions):
                began, name = time.monotonic(), deed.__name__.replace("_", " ")
                try:
                    deed()
                    self.waits[name].append(time.monotonic() - began)
                except AssertionError as error:
                    self.failures[f"{name}: {error}"] += 1
            samples.append(memory(self._roles))
            time.sleep(2)
        return samples

    def report(self):
        for name, taken in self.waits.items():
            print(f"{name}: {statistics.median(taken):.2f} s at the median of {len(taken)}, {max(taken):.2f} s at most")
        for failure, count in self.failures.items():
            print(f"failed {count} times: {failure}")


class Meter:
    def __init__(self, roles):
        self._roles = roles
        self._start = self._read()

    def rates(self):
        """Spans judged since it was made: in a second, and in a second of the servers' CPU."""
        spans, seconds, cpu = (now - then for now, then in zip(self._read(), self._start, strict=True))
        return spans / seconds, spans / cpu

    def _read(self):
        return judged(self._roles), time.monotonic(), cpu_seconds(*self._roles.processes.values())


async def overload(roles, seconds):
    meter = Meter(roles)
    acknowledged = await saturate(roles)
    capacity, by_cpu = meter.rates()
    print(f"capacity: {capacity:,.0f} spans/s ({by_cpu:,.0f} in a second of CPU)")

    meter, bystanders = Meter(roles), Bystanders(roles)
    watching = asyncio.to_thread(bystanders.watch, seconds)
    answers, samples = await asyncio.gather(offer(roles.collector, 2 * capacity, seconds), watching)
    print(f"offered: {answers.total() * SPANS_A_REQUEST / seconds:,.0f} spans/s")
    print("judged: {:,.0f} spans/s ({:,.0f} in a second of CPU)".format(*meter.rates()))
    for answer, count in answers.most_common():
        print(f"{answer}: {count / answers.total():.0%} of {answers.total():,} requests")
    bystanders.report()

    acknowledged += answers[OK] * SPANS_A_REQUEST + bystanders.spans
    ended = time.monotonic()
    eventually(lambda: judged(roles) >= acknowledged, timeout=300)
    print(f"{time.monotonic() - ended:.0f} s later, {judged(roles):,.0f} of {acknowledged:,} acknowledged were judged")
    refused_well = set(answers) == {OK, HTTP_RETRY, GRPC_RETRY}
    return stays_flat(samples) and refused_well and not bystanders.failures and judged(roles) == acknowledged


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--host", choices=["embedded", "kafka"], default="embedded")
    parser.add_argument("--minutes", type=float, default=3)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, deployed(Path(folder), asked.host, POLICY) as roles:
        return 0 if asyncio.run(overload(roles, asked.minutes * 60)) else 1


if __name__ == "__main__":
    sys.exit(main())
