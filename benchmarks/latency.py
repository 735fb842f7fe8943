"""The time from sending a span, or a kill, until Guards hold the command. It needs an idle machine."""

import itertools
import os
import queue
import random
import resource
import threading
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import tripcoil
from benchmarks.measure import BATCH, Row, cpu_seconds, cpu_when_idle, over_http, percentile
from benchmarks.traffic import AN_EXPORT
from tests.support import flood
from tests.support.parts import eventually
from tripcoil.guard.engine import Engine

_sessions = itertools.count()


def run(setup):
    for host in ("embedded", "kafka"):
        with setup.server(host) as server, patch.dict(os.environ, server.kafka.env if server.kafka else {}):
            with subscribed(server.kafka.url if server.kafka else server.control, 1) as arrivals:
                for size in (0, AN_EXPORT, BATCH):
                    with half_loaded(server, size, setup.size(1, 0.1)) as rate:
                        delays = [span_to_command(server, arrivals) for _ in range(setup.size(300, 2))]
                    load = f"at {rate:,.0f} spans/s in batches of {size}" if size else "idle"
                    note = f"median {percentile(delays, 50):.1f}"
                    yield Row(f"{host}, {load}: span to Guard, p99", percentile(delays, 99), "ms", note)
            yield kill_switch(server, host, setup.size(1000, 5))


@contextmanager
def subscribed(url, count):
    """Gives a queue, with the time at which each Guard took in each command."""
    arrivals, receive = queue.SimpleQueue(), Engine.receive

    def noted(engine, commands, afresh=False):
        receive(engine, commands, afresh)
        for command in () if afresh else commands:
            arrivals.put((command, time.perf_counter()))

    with patch.object(Engine, "receive", noted), ExitStack() as stack:
        guards = [stack.enter_context(tripcoil.Guard(url)) for _ in range(count)]
        eventually(lambda: all(guard.state == "connected" for guard in guards), timeout=120)
        yield arrivals


def span_to_command(server, arrivals):
    """Milliseconds from sending a third identical failure."""
    session = next(_sessions)
    with over_http(server.otlp_http) as send:
        for _ in range(2):
            send(flood.turn(session, stuck=True))
        time.sleep(random.uniform(0.01, 0.03))  # so that it comes at any point of the other traffic
        body, began = flood.turn(session, stuck=True), time.perf_counter()
        send(body)
    while True:
        command, arrived = arrivals.get(timeout=30)
        if command.session == flood.name(session) and command.action.halts:
            return (arrived - began) * 1e3


@contextmanager
def half_loaded(server, size, scale):
    """Healthy traffic that takes half of one core. Gives its rate in spans a second."""
    if not size:
        yield 0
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
            yield size / interval
        finally:
            ending.set()
            sender.join()


def healthy(size):
    while True:
        sessions = [next(_sessions) for _ in range(max(size // AN_EXPORT, 1))]
        for _ in range(2):
            yield flood.request(sorted(itertools.islice(itertools.cycle(sessions), size // 2)))


def kill_switch(server, host, guards):
    """The Guards all share this process and its one interpreter lock, as a fleet's would not."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with subscribed(server.control, guards) as arrivals:
        (before,), began = cpu_when_idle([server]), time.perf_counter()
        server.override("kill", workflow="billing")
        last = max(arrivals.get(timeout=30)[1] for _ in range(guards))
        note = f"the server's CPU was {(cpu_seconds(server) - before) * 1e3:.0f} ms"
    return Row(f"{host}: a kill switch reaches the last of {guards:,} Guards", (last - began) * 1e3, "ms", note)
