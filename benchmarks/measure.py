"""What the benchmarks share: their settings, their rows, clocks, and ways to send a server requests."""

import gc
import resource
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import grpc
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import generated
from benchmarks.traffic import Traffic, recorded
from tests.support.parts import eventually
from tests.support.servers import request, serving

BATCH = 512
SPANS = 25_000  # of each traffic
WARM_UP = 0.1  # the share of requests that is sent before the clock starts


class Setup:
    def __init__(self, folder, paths, quick):
        self.quick = quick
        self._folder, self._paths = folder, paths

    def size(self, full, quick):
        return quick if self.quick else full

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    @cached_property
    def traffics(self):
        runs = {path.name: recorded(path) for path in self._paths}
        runs = runs or {"large spans": generated.large_spans(), "small spans": generated.small_spans()}
        traffics = [Traffic.of(name, each, self.size(SPANS, 2 * BATCH)) for name, each in runs.items()]
        gc.freeze()  # or collecting over all this traffic would be charged to whatever is being timed
        return traffics

    def policy(self, more=""):
        """The defaults, except that a quick run fetches no model."""
        return self.size("version: benchmark\n", "loops: {embeddings: null}\n") + more

    @contextmanager
    def server(self, host="embedded", policy=""):
        with serving(self.folder(), host=host, policy=self.policy(policy)) as server:
            self.await_model(server)
            yield server

    def await_model(self, server):
        eventually(lambda: self.quick or metric(server, "tripcoil_embeddings_ready"), timeout=120)


class Row(NamedTuple):
    what: str
    value: float
    unit: str
    note: str = ""

    def __str__(self):
        digits = 0 if self.value >= 100 else 1 if self.value >= 10 else 2
        return f"{self.value:>10,.{digits}f} {self.unit:<8}{self.what}{f'  ({self.note})' if self.note else ''}"


def cpu_seconds(*servers):
    """Of all their threads, and in the kernel too. This is how Linux numbers another process's CPU clock."""
    return sum(time.clock_gettime(~server.process.pid << 3 | 2) for server in servers)


def timed(*command, **options):
    """Seconds on the clock, seconds of CPU, and the output."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def metric(server, name):
    families = text_string_to_metric_families(request(f"{server.control}/metrics")[1])
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def percentile(values, rank):
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def after_warm_up(items):
    """The items that warm up, and those that count."""
    first = max(int(len(items) * WARM_UP), 1)
    return items[:first], items[first:]


@contextmanager
def over_http(url, content_type="application/x-protobuf", path="/v1/traces"):
    """Gives a function that sends one request, on a connection that stays open."""

    def send(body):
        connection.request("POST", path, body, {"Content-Type": content_type})
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer

    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        yield send


@contextmanager
def over_grpc(address):
    with grpc.insecure_channel(address) as channel:
        yield channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")


def cpu_to_take(server, send, bodies):
    before = cpu_seconds(server)
    for body in bodies:
        send(body)
    return cpu_seconds(server) - before


def cpu_when_idle(servers):
    """Each server's CPU, once they have all done with what they were sent."""
    for _ in range(240):
        before = [cpu_seconds(server) for server in servers]
        time.sleep(0.5)
        if cpu_seconds(*servers) - sum(before) < 0.05 * len(servers):  # polling Kafka takes a few percent of a core
            return before
    raise TimeoutError("the servers are still busy after two minutes")
