"""A whole deployment with every signal on. On Kafka it is a collector, two processors and two control processes."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support.parts import eventually
from tests.support.servers import Server, request
from tests.telemetry import day
from tests.telemetry.receiver import receiving

KEY = "whsec_c2lnbmluZy1rZXktZm9yLXRlc3RzLW9ubHk="


class Fleet:
    def __init__(self, stack, folder, host):
        webhook_url, self.webhooks = stack.enter_context(receiving(_fail_each_once))
        spans_url, self.exports = stack.enter_context(receiving())
        self.key = KEY
        env = {"TRIPCOIL_WEBHOOK_URL": f"{webhook_url}/secret-path", "TRIPCOIL_WEBHOOK_SECRET": KEY}
        options = ["--decision-spans", spans_url, "--console-url", "https://tripcoil.example"]
        roles = ["all"]
        if host == "kafka":
            from tests.support import kafka

            namespace, roles = kafka.namespace(), ["collector", "processor", "processor", "control", "control"]
            env, options = env | namespace.env, [*options, "--kafka", namespace.address]
        self.servers = []
        for n, role in enumerate(roles):
            server = Server(folder / str(n), *options, "--role", role, policy=day.POLICY, env=env)
            self.servers.append(server.start(wait=False))
            stack.callback(server.stop)
        self.collector, self.controls = self.servers[0], self.servers[-2:]
        eventually(lambda: all(server.ready() for server in self.servers), timeout=120)

    def samples(self, name, **labels):
        """One list for each process."""
        return [
            [
                sample
                for family in text_string_to_metric_families(request(f"{server.control}/metrics")[1])
                for sample in family.samples
                if sample.name == f"tripcoil_{name}" and labels.items() <= sample.labels.items()
            ]
            for server in self.servers
        ]

    def total(self, name, **labels):
        return sum(sample.value for samples in self.samples(name, **labels) for sample in samples)

    def trip_lines(self):
        return [json.loads(line) for server in self.servers for line in server.log.splitlines() if line[:1] == "{"]


def _fail_each_once(post, earlier):
    return 200 if any(each.headers["webhook-id"] == post.headers["webhook-id"] for each in earlier) else 503
