"""Processors that cannot keep up, as real processes on one partition, which every session must share."""

import itertools
import signal
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import grpc
import psutil
import pytest

from benchmarks.measure import metric
from tests.kafka.cluster import Cluster, export
from tests.otlp.conftest import METHODS
from tests.support import flood, kafka
from tests.support.parts import eventually
from tripcoil.streams.history import SessionUpdate
from tripcoil.streams.kafka.materializer import decode_history

pytestmark = pytest.mark.slow

POLICY = "loops: {embeddings: null}\nworkflows: {'*': {budgets: {steps: 1e9}}}"
TURNS = 250  # in a request


@contextmanager
def roles(folder, bound):
    topics = kafka.namespace(partitions=1)
    topics.env["TRIPCOIL_KAFKA_MAX_BACKLOG"] = str(bound)
    with Cluster(folder, topics) as cluster:
        servers = [cluster.add(role, policy=POLICY) for role in ("collector", "processor", "control")]
        cluster.wait_until_ready()
        yield topics, *servers


@contextmanager
def repeating(action):
    def repeat():
        while not ended.is_set():
            action()

    ended, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def slowed(server):
    """It runs for a tenth of the time. With a third, it can keep up with one sender."""

    def stutter():
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(0.27)
        server.process.send_signal(signal.SIGCONT)
        time.sleep(0.03)

    return repeating(stutter)


def tool_calls(control, session):
    return (control.session(flood.name(session)) or {"tool_calls": 0})["tool_calls"]


def refusal_over_http(collector, body):
    headers = {"Content-Type": "application/x-protobuf"}
    try:
        urllib.request.urlopen(urllib.request.Request(f"{collector.otlp_http}/v1/traces", body, headers)).close()
    except urllib.error.HTTPError as error:
        with error:
            return error.status, error.headers["Retry-After"], error.read()


def refusal_over_grpc(collector, body):
    with grpc.insecure_channel(collector.otlp_grpc) as channel:
        try:
            channel.unary_unary(METHODS["traces"])(body)
        except grpc.RpcError as error:
            return error.code(), "grpc-status-details-bin" in dict(error.trailing_metadata()), error.details()


class Sender:
    """Sends each request until it is taken. Sessions that are a hundred apart are one tenant's."""

    def __init__(self, collector, sessions):
        self.collector, self.sessions = collector, sessions
        self.taken, self.refusals, self.waiting = [], {}, None
        self.ways = itertools.cycle([refusal_over_http, refusal_over_grpc])

    def send(self):
        if self.waiting is None:
            sessions = list(itertools.islice(self.sessions, TURNS))
            self.waiting = sessions, flood.request(sessions)
        way = next(self.ways)
        if refusal := way(self.collector, self.waiting[1]):
            self.refusals[way] = refusal
            time.sleep(0.1)
        else:
            self.taken += self.waiting[0]
            self.waiting = None
        return not refusal


def judged_before(topics):
    """For each session, the tool calls of all others that were judged before its first."""
    calls, total, before = {}, 0, {}
    for record in topics.read("history"):
        for entry in decode_history(record.value).items:
            if isinstance(entry, SessionUpdate):
                before.setdefault(entry.key, total)
                total += entry.summary.counts.tool_calls - calls.get(entry.key, 0)
                calls[entry.key] = entry.summary.counts.tool_calls
    return before


def flood_until_refused(sender, processor, quiet_sessions, culprit):
    """A quiet session follows each request. Returns, for each, the flood's turns that were taken before it."""
    sent_before = {}

    def send_both():
        sender.send()
        quiet = next(quiet_sessions)
        assert export(sender.collector, flood.turn(quiet)) == 200
        sent_before[flood.name(quiet)] = len(sender.taken)
        return len(sender.refusals) == 2

    with slowed(processor):
        eventually(send_both, timeout=60)
    why = f"{culprit} sends more than the processors can judge"
    status, retry_after, answer = sender.refusals[refusal_over_http]
    assert (status, retry_after, why.encode() in answer) == (503, "1", True)
    assert sender.refusals[refusal_over_grpc] == (grpc.StatusCode.UNAVAILABLE, True, why)
    return sent_before


def recovers(sender, control):
    eventually(sender.send, timeout=60)
    last = sender.taken[-1]
    eventually(lambda: tool_calls(control, last) == sender.taken.count(last), timeout=120)


def test_a_flood_is_refused_while_quiet_sessions_are_taken_and_overtake_it(tmp_path):
    with roles(tmp_path, bound=3000) as (topics, collector, processor, control):
        runaway, tenant = Sender(collector, itertools.repeat(0)), Sender(collector, itertools.count(1, 100))
        its_own_tenants = flood_until_refused(runaway, processor, itertools.count(100, 100), f"session {flood.name(0)}")
        recovers(runaway, control)
        another_tenants = flood_until_refused(tenant, processor, itertools.count(2, 100), "t001")
        eventually(lambda: control.session(max(another_tenants)))
        assert processor.stop() == 0  # with quiet sessions ahead of the checkpoint
        processor.start()
        recovers(tenant, control)

        first = len(runaway.taken) + len(its_own_tenants)
        spent = control.as_operator("/v1/spend")["spend"]
        assert sum(row["calls"] for row in spent) == first + len(tenant.taken) + len(another_tenants)
        judged = judged_before(topics)
        for earlier, sent_before in [(0, its_own_tenants), (first, another_tenants)]:
            assert max(earlier + sent - judged[quiet] for quiet, sent in sent_before.items()) > 2 * TURNS


def test_a_restart_refuses_nothing_until_far_more_waits_and_then_only_for_a_while(tmp_path):
    with roles(tmp_path, bound=1000) as (_, collector, processor, control):
        sender = Sender(collector, itertools.count())
        processor.stop()
        assert all(sender.send() for _ in range(20))  # ten times the bound
        processor.start(wait=False)
        while not tool_calls(control, sender.taken[-1]):
            assert export(collector, flood.request(range(10**6, 10**6 + 20))) == 200
            time.sleep(0.5)

        processor.stop()
        eventually(lambda: not sender.send(), timeout=60)
        assert "processors that are not reading" in str(sender.refusals)
        processor.start()
        recovers(sender, control)


def test_a_processors_memory_does_not_grow_with_its_sessions(tmp_path):
    with roles(tmp_path, bound=100_000) as (_, collector, processor, _):
        sender = Sender(collector, itertools.count())

        def memory_after(sessions):
            while len(sender.taken) < sessions:
                sender.send()
            eventually(lambda: metric(processor, "tripcoil_steps_total") == 2 * sessions, timeout=120)
            return psutil.Process(processor.process.pid).memory_info().rss

        before = memory_after(30_000)  # by then its buffers and caches are full
        assert memory_after(60_000) - before < 30e6  # their encoded states alone take twice that
