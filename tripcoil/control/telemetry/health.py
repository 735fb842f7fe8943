"""The health of this process, read at each scrape."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tripcoil.collector.otlp.receiver import Receiver
from tripcoil.control.telemetry.families import counter, gauge
from tripcoil.streams.encoders import LazyEncoder
from tripcoil.streams.host import Host
from tripcoil.streams.policy_source import LivePolicy


@dataclass(eq=False)
class Health(Collector):
    role: str
    host: Host
    policy: LivePolicy
    receiver: Receiver[Any] | None
    encoder: LazyEncoder | None

    def __post_init__(self) -> None:
        self._version = version("tripcoil")

    def collect(self) -> Iterator[Metric]:
        yield gauge("info", "This process.", {(self._version, self.role): 1}, "version", "role")
        yield gauge("ready", "1 while /readyz answers 200.", self.host.ready())
        yield from self._policy()
        load = self.host.load()
        yield counter("records_set_aside", "Records that could not be read or judged.", load.set_aside)
        if load.keys:
            yield gauge("backlog_records", "Kafka records that wait for this processor.", load.backlog)
            yield gauge("state_keys", "Traces, sessions, tenants and services held.", load.keys, "stage")
            yield gauge("state_bytes", "A Kafka processor's states, or the embedded host's database.", load.bytes)
        if self.encoder:
            yield gauge("embeddings_ready", "1 while the embedding model is in use.", self.encoder.ready)
        if self.receiver:
            yield from _receiver(self.receiver)

    def _policy(self) -> Iterator[Metric]:
        live, policy = self.policy, self.policy.book.policy
        named = {(policy.version, policy.mode, live.digest): 1}
        yield gauge("policy_info", "The policy in force.", named, "version", "mode", "digest")
        yield gauge("policy_file_ok", "0 while the file on disk is refused.", live.problem is None)
        yield counter("policy_reloads", "Changes to the file.", {"ok": 0, "failed": 0, **live.reloads}, "result")


def _receiver(receiver: Receiver[Any]) -> Iterator[Metric]:
    counts, none = receiver.counts, {"traces": 0, "logs": 0}
    yield counter("otlp_requests", "Requests accepted.", counts.requests, "transport", "signal")
    yield counter("otlp_refusals", "Requests refused.", counts.refusals, "transport", "reason")
    yield counter("otlp_records", "Spans and log records received.", {**none, **counts.records}, "signal")
    yield counter("otlp_rejected_records", "Rejected in accepted requests.", {**none, **counts.rejected}, "signal")
    yield counter("otlp_bytes", "Of accepted requests, decompressed.", counts.bytes)
    yield gauge("otlp_requests_in_flight", "Requests being read or handed over.", receiver.in_flight.requests)
