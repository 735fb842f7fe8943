"""tripcoil's roles as separate processes on one broker, under steady load."""

import itertools
import threading
import time
from contextlib import contextmanager

from tests.kafka import workload
from tests.support.parts import eventually
from tests.support.servers import Server, request
from tripcoil.streams.host import OUTAGE

POLICY = "loops: {embeddings: null}\n"
TURNS = 12


def export(server, body):
    """The status, or None if the process is not there."""
    try:
        return request(f"{server.otlp_http}/v1/traces", body, headers={"Content-Type": "application/x-protobuf"})[0]
    except OSError:
        return None


class Cluster:
    def __init__(self, folder, topics):
        self.folder, self.topics = folder, topics
        self.servers = []

    def add(self, role, *arguments, policy=POLICY, env=None):
        """Starts it, and does not wait."""
        folder = self.folder / f"{role}-{len(self.servers)}"
        arguments = "--kafka", self.topics.address, "--role", role, *arguments
        self.servers.append(Server(folder, *arguments, policy=policy, env=self.topics.env | (env or {})).start(False))
        return self.servers[-1]

    def wait_until_ready(self):
        for server in self.servers:
            server.wait_until_ready()

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        for server in self.servers:
            server.kill()
            if failed:
                print(f"--- {server.folder.name}\n{server.log[-3000:]}")


class Load(threading.Thread):
    """Sends each request until it is acknowledged, round-robin, so that every session's order is fixed."""

    def __init__(self, collectors):
        super().__init__(daemon=True)
        self.collectors = itertools.cycle(collectors)
        self.acknowledged = []
        self.across_outage = set()  # sessions whose loop evidence is rightly cleared
        self.ending = threading.Event()

    def run(self):
        earlier = []
        for tick in itertools.count():
            # Three sessions begin at each tick, so there are always some at every point of their run.
            turns = [(3 * (tick - age) + n, age) for age in range(min(tick + 1, TURNS)) for n in range(3)]
            body, began = workload.request_of(turns), time.monotonic()
            while export(next(self.collectors), body) != 200:
                time.sleep(0.05)
            self.acknowledged.append(body)
            if time.monotonic() - began > OUTAGE - 2:
                self.across_outage |= {workload.name(session) for session, _ in earlier + turns}
            earlier = turns
            if self.ending.wait(0.1):
                return

    def advance(self, requests):
        goal = len(self.acknowledged) + requests
        eventually(lambda: len(self.acknowledged) >= goal, timeout=120)


@contextmanager
def under_load(*collectors):
    load = Load(collectors)
    load.start()
    try:
        yield load
    finally:
        load.ending.set()
        load.join(60)
    assert not load.is_alive()


def assert_undisturbed(load, control):
    """Every session ends as it does in a replay of what was acknowledged."""
    expected = workload.undisturbed(load.acknowledged)
    assert sum(bool(ids) for name, (_, ids) in expected.items() if name not in load.across_outage) > 3

    def differences(names):
        found = {name: (report := control.session(name)) and workload.verdict(report) for name in names}
        return {
            name: (verdict, expected[name])
            for name, verdict in found.items()
            if verdict != expected[name]
            and not (verdict and name in load.across_outage and verdict[0] == expected[name][0])
        }

    deadline, wrong = time.monotonic() + 60, differences(expected)
    while wrong and time.monotonic() < deadline:
        time.sleep(0.3)
        wrong = differences(wrong)
    assert not wrong, wrong
    wrong = differences(expected)  # what was right must have stayed so
    assert not wrong, wrong
