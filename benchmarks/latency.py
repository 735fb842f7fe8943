"""The time from sending a span, or a kill, until Guards hold the command. It needs an idle machine."""

import asyncio
import itertools
import os
import queue
import random
import resource
import threading
import time
from contextlib import contextmanager
from unittest.mock import patch

from aiohttp import ClientSession, TCPConnector

import tripcoil
from benchmarks.measure import BATCH, Row, cpu_seconds, cpu_when_idle, over_http, percentile
from benchmarks.traffic import AN_EXPORT
from tests.support import flood
from tests.support.parts import eventually
from tripcoil.guard.engine import Engine

SETTLE = 0.02  # seconds
_sessions = itertools.count()


def run(setup):
    for host in ("embedded", "kafka"):
        with setup.server(host) as server, patch.dict(os.environ, server.kafka.env if server.kafka else {}):
            with subscribed(server.kafka.url if server.kafka else server.control) as arrivals:
                for size in (0, AN_EXPORT, BATCH):
                    with half_loaded(server, size, setup.size(1, 0.1)) as interval:
                        delays = [span_to_command(server, arrivals, interval) for _ in range(setup.size(200, 2))]
                    load = f"at {size / interval:,.0f} spans/s in batches of {size}" if size else "idle"
                    note = f"median {percentile(delays, 50):.1f}"
                    yield Row(f"{host}, {load}: span to Guard, p99", percentile(delays, 99), "ms", note)
            yield asyncio.run(kill_switch(server, host, setup.size(1000, 5)))


@contextmanager
def subscribed(url):
    """Gives a queue, with the time at which a Guard took in each command."""
    arrivals, receive = queue.SimpleQueue(), Engine.receive

    def noted(engine, commands, replace_all=False):
        receive(engine, commands, replace_all)
        for command in () if replace_all else commands:
            arrivals.put((command, time.perf_counter()))

    with patch.object(Engine, "receive", noted), tripcoil.Guard(url) as guard:
        eventually(lambda: guard.state == "connected")
        yield arrivals


def span_to_command(server, arrivals, interval):
    """Milliseconds from sending a third identical failure."""
    session = next(_sessions)
    with over_http(server.otlp_http) as send:
        for _ in range(2):
            send(flood.turn(session, stuck=True))
        time.sleep(SETTLE + random.uniform(0, interval))  # so that it comes at any point of the other traffic
        body, began = flood.turn(session, stuck=True), time.perf_counter()
        send(body)
    while True:
        command, arrived = arrivals.get(timeout=30)
        if command.session == flood.name(session) and command.action.halts:
            return (arrived - began) * 1e3


@contextmanager
def half_loaded(server, size, scale):
    """Healthy traffic that takes half of one core. Gives the seconds between its requests."""
    if not size:
        yield SETTLE
        return
    bodies, ending = healthy(size), threading.Event()

    def keep_sending():
        due = time.monotonic()
        while not ending.wait(due - time.monotonic()):
            send(next(bodies))
            due += interval

    with over_http(server.otlp_http) as send:
        count, (before,) = int(scale * 8192 / size) + 1, cpu_when_idle([server])
        for body in itertools.islice(bodies, count):
            send(body)
        interval = 2 * (cpu_when_idle([server])[0] - before) / count
        (sender := threading.Thread(target=keep_sending)).start()
        try:
            yield interval
        finally:
            ending.set()
            sender.join()


def healthy(size):
    while True:
        sessions = [next(_sessions) for _ in range(max(size // AN_EXPORT, 1))]
        for _ in range(2):
            yield flood.request(sorted(itertools.islice(itertools.cycle(sessions), size // 2)))


async def kill_switch(server, host, count):
    """Subscribers make a Guard's long poll. Real Guards have threads, and a thousand would choke one interpreter."""

    async def poll(cursor, wait):
        async with client.get("/v1/commands", params={"after": cursor, "wait": wait, "workflow": "doomed"}) as response:
            return await response.json(), time.perf_counter()

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    async with ClientSession(server.control, connector=TCPConnector(limit=0), raise_for_status=True) as client:
        page, _ = await poll("", 0)
        polls = asyncio.gather(*(poll(page["cursor"], 30) for _ in range(count)))
        await asyncio.sleep(1)
        (before,), began = await asyncio.to_thread(cpu_when_idle, [server]), time.perf_counter()
        await asyncio.to_thread(server.override, "kill", workflow="doomed")
        pages, times = zip(*await polls, strict=True)
        note = f"the server's CPU was {(cpu_seconds(server) - before) * 1e3:.0f} ms"
    assert all(page["commands"][0]["rule"] == "override.kill" for page in pages)
    return Row(
        f"{host}: a kill switch reaches the last of {count:,} subscribers", (max(times) - began) * 1e3, "ms", note
    )
