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
from tests.kafka.cluster import Cluster, deliver
from tests.otlp.conftest import METHODS
from tests.support import flood, kafka
from tests.support.parts import eventually

pytestmark = pytest.mark.slow

POLICY = "loops: {embeddings: null}\nworkflows: {'*': {budgets: {steps: 1e9}, tools: {refund: {risk: R3}}}}"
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


def model_calls(control):
    return sum(row["calls"] for row in control.as_operator("/v1/spend?by=model")["spend"])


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


def recovers(sender, control):
    eventually(sender.send, timeout=60)
    last = sender.taken[-1]
    eventually(lambda: tool_calls(control, last) == sender.taken.count(last), timeout=120)


def test_a_busy_tenant_is_refused_while_a_quiet_ones_loop_a_kill_and_a_claim_get_through(tmp_path):
    with roles(tmp_path, bound=1000) as (_, collector, processor, control):
        sender = Sender(collector, itertools.count(1, 100))
        with slowed(processor), repeating(sender.send):
            eventually(lambda: len(sender.refusals) == 2, timeout=120)
            deliver(collector, b"".join(flood.turn(2, stuck=True) for _ in range(3)))
            control.override("kill", session="killed", force=True)
            assert control.as_agent("/v1/check", {"session": "writer", "tool": "refund", "arguments": {}})["claim"]
        why = "t001 sends more than can be judged"
        status, retry_after, answer = sender.refusals[refusal_over_http]
        assert (status, retry_after, why.encode() in answer) == (503, "1", True)
        assert sender.refusals[refusal_over_grpc] == (grpc.StatusCode.UNAVAILABLE, True, why)

        def halted():
            return {command["session"] for command in control.as_agent("/v1/commands")["commands"]}

        eventually(lambda: {flood.name(2), "killed"} <= halted(), timeout=120)
        recovers(sender, control)
        eventually(lambda: model_calls(control) == len(sender.taken) + 3, timeout=120)


def test_what_no_processor_reads_is_bounded_and_judged_when_one_is_back(tmp_path):
    with roles(tmp_path, bound=10) as (_, collector, processor, control):
        sender = Sender(collector, itertools.count())
        processor.stop()
        eventually(lambda: sender.send() is False and "too many steps are waiting" in str(sender.refusals), timeout=60)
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

        before = memory_after(12_000)  # by then its buffers and caches are full
        assert memory_after(32_000) - before < 20e6  # their encoded states alone take twice that
