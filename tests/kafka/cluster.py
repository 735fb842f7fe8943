"""tripcoil's roles as separate processes."""

from contextlib import contextmanager
from typing import NamedTuple

from tests.support import kafka
from tests.support.parts import eventually
from tests.support.servers import Server, request, serving

POLICY = "loops: {embeddings: null}\n"


def export(server, body):
    """The status, or None if the process is not there."""
    try:
        return request(f"{server.otlp_http}/v1/traces", body, headers={"Content-Type": "application/x-protobuf"})[0]
    except OSError:
        return None


def deliver(server, body):
    """As an exporter does, since on a busy machine Kafka may not answer in time."""
    eventually(lambda: export(server, body) == 200, timeout=60)


class Cluster:
    def __init__(self, folder, topics):
        self.folder, self.topics = folder, topics
        self.servers = []

    def add(self, role, *arguments, policy=POLICY, env=None, program=None):
        """Starts it, and does not wait. `program` is Python code that runs in its process first."""
        folder = self.folder / f"{role}-{len(self.servers)}"
        arguments = "--kafka", self.topics.address, "--role", role, *arguments
        server = Server(folder, *arguments, policy=policy, env=self.topics.env | (env or {}))
        if program:
            (folder / "sitecustomize.py").write_text(program)
            server.env["PYTHONPATH"] = str(folder)
        self.servers.append(server.start(wait=False))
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


class Roles(NamedTuple):
    """On the embedded host they are one server."""

    collector: Server
    processor: Server
    control: Server
    topics: kafka.Namespace | None = None

    @property
    def processes(self):
        if self.topics is None:
            return {"server": self.control}
        return {"collector": self.collector, "processor": self.processor, "control": self.control}


@contextmanager
def deployed(folder, host, policy, topics=None):
    """Ready roles on either host. By default, Kafka's topics are fresh ones on the tests' broker."""
    if host == "embedded":
        with serving(folder, policy=policy) as server:
            yield Roles(server, server, server)
        return
    with Cluster(folder, topics or kafka.namespace()) as cluster:
        servers = [cluster.add(role, policy=policy) for role in ("collector", "processor", "control")]
        cluster.wait_until_ready()
        yield Roles(*servers, cluster.topics)
