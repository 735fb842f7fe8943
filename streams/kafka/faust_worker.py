"""A Faust app that says which partitions are ours, replays their changelogs, and then hands over their input.

Everything that leans on Faust's internals is here, which is why its version is pinned.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import faust
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode.threads import WorkerThread

from tripcoil.kafka_connection import KafkaConnection

SESSION_TIMEOUT = 6.0  # the least that brokers allow by default, and most of the time that a failover takes
STALLED_AFTER = 60.0
FETCH_WAIT = 0.5
FETCH_EVERY = 0.01  # at most, since a fetch and the write that follows it cost as much as judging twenty steps
FETCH_BYTES = 256 << 10  # from each partition, so that a busy one delays the others but little


class Fetched(NamedTuple):
    records: list[ConsumerRecord]
    end: int  # of the partition, when they were fetched


class Owner(Protocol):
    """Holds the state of the partitions that Faust assigns."""

    @property
    def behind(self) -> bool:
        """Whether `process` has work to do even if nothing is fetched."""

    def assigned(self, inputs: set[TP]) -> None: ...

    def restored_to(self, changelog: TP) -> int:
        """The last offset of this changelog that the state in memory reflects, or -1."""

    async def restore(self, changelog: TP, records: Sequence[ConsumerRecord]) -> None: ...

    def positions(self) -> dict[TP, int]:
        """Where each input goes on from."""

    async def process(self, fetched: Mapping[TP, Fetched]) -> None: ...

    async def revoked(self) -> None: ...


class _DaemonThread(WorkerThread):
    """Faust's consumer thread would keep the process alive for as long as the broker is away."""

    def start(self) -> None:
        self.daemon = True
        super().start()

    def run(self) -> None:
        with suppress(asyncio.CancelledError):  # aiokafka lets it escape when it is stopped between two retries
            super().run()


class _BatchConsumer(driver.Consumer):
    """Hands over whole fetches, and only from partitions that have been positioned since the last rebalance."""

    app: "Worker"
    logger = logging.getLogger("faust.consumer")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._thread.Worker = _DaemonThread
        self.positioned: set[TP] = set()  # replaced at each rebalance, so that a stale fetch or seek can tell
        self._fetching = asyncio.Lock()

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.positioned = set()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.positioned = set()
        self.app.owner.assigned({tp for tp in assigned if not self._is_changelog_tp(tp)})
        await super().on_partitions_assigned(assigned, generation_id)

    async def seek_wait(self, partitions: Mapping[TP, int]) -> None:
        positioned = self.positioned
        async with self._fetching:  # or a fetch from before the rebalance could swallow the first records
            await super().seek_wait(partitions)
        positioned.update(partitions)

    async def perform_seek(self) -> None:
        """Inputs go on from their checkpoints, not from the group's offsets."""

    def check_group(self) -> None:
        """aiokafka leaves the group on an error until it is picked up, and Faust never does."""
        coordinator = getattr(self._thread._consumer, "_coordinator", None)
        if error := getattr(coordinator, "_pending_exception", None):
            raise error

    async def call(self, method: str, *args: object) -> None:
        await self._thread.call_thread(getattr(self._thread._ensure_consumer(), method), *args)

    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            positioned = self.positioned
            if not self.flow_active or not (wanted := positioned & self._get_active_partitions()):
                await asyncio.sleep(0.05)
                continue
            behind = self.app.running and self.app.owner.behind
            async with self._fetching:
                fetch = self._fetch(wanted, 0 if behind else FETCH_WAIT)  # Faust's `call_thread` costs several tasks
                fetched = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(fetch, self._thread.thread_loop))
            if (fetched or behind) and positioned is self.positioned:
                began = time.monotonic()
                await self._hand_over(fetched)
                await asyncio.sleep(0 if behind else began + FETCH_EVERY - time.monotonic())

    async def _fetch(self, wanted: set[TP], wait: float) -> dict[TP, Fetched]:
        consumer = self._thread._ensure_consumer()
        # Once records have lain this long, aiokafka fetches without their partition, and waits for the idle ones.
        consumer._fetcher._prefetch_backoff = 1.0 if self.app.running else 0.1
        batches = await self._thread._fetch_records(consumer, wanted, wait)
        return {TP(*tp): Fetched(records, consumer.highwater(tp)) for tp, records in batches.items()}

    async def _hand_over(self, fetched: dict[TP, Fetched]) -> None:
        self.app.progressed_at = time.monotonic()
        positioned = self.positioned
        for tp in [tp for tp in fetched if self._is_changelog_tp(tp)]:
            records = fetched.pop(tp).records
            await self.app.owner.restore(tp, records)
            if positioned is not self.positioned:
                return
            await self.callback(self._to_message(tp, records[-1]))  # tells Faust's recovery how far we are
        if fetched or self.app.running:
            await self.app.owner.process(fetched)


class _StageTable(faust.Table):  # type: ignore[type-arg]
    """Faust assigns and recovers the changelog. The states themselves are the owner's."""

    app: "Worker"
    logger = logging.getLogger("faust.tables")

    async def on_start(self) -> None:
        """The changelog exists already, and declaring it would need more permissions."""

    def persisted_offset(self, tp: TP) -> int:
        return self.app.owner.restored_to(tp)

    def apply_changelog_batch(self, batch: Iterable[Any]) -> None:
        """The owner has had these records."""


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False
    enable_web = False
    enable_sensors = False


class Worker(faust.App):
    BootStrategy = _ConsumerOnly
    logger = logging.getLogger("faust.app")
    consumer: _BatchConsumer

    def __init__(self, connection: KafkaConnection, changelogs: Mapping[str, str], owner: Owner) -> None:
        """`changelogs` names the changelog topic of each input topic."""
        super().__init__(connection.group("processors"), **_settings(connection))
        self.owner = owner
        self.progressed_at = time.monotonic()
        self._confirmed_at = -math.inf
        self._running_on: set[TP] | None = None
        raw: dict[str, Any] = {"key_serializer": "raw", "value_serializer": "raw", "acks": False, "allow_empty": True}
        self._inputs = [self.topic(name, **raw) for name in changelogs]  # Faust holds topics weakly
        for topic, changelog in zip(self._inputs, changelogs.values(), strict=True):
            self.topics.add(topic)
            self.tables.add(_StageTable(self, name=changelog, changelog_topic=self.topic(changelog, **raw)))
        self.on_partitions_revoked.connect(self._let_go)
        self.on_rebalance_complete.connect(self._go_on)

    @property
    def running(self) -> bool:
        return not self.should_stop and self._running_on is self.consumer.positioned

    @property
    def surely_member(self) -> bool:
        """A commit counts as a heartbeat, so the group cannot have given up on us this soon after one."""
        return time.monotonic() - self._confirmed_at < SESSION_TIMEOUT - 2

    async def run(self) -> None:
        """Only ever raises. A worker cannot be started twice."""
        starting = asyncio.ensure_future(self.start())
        try:
            while not self.crashed:
                if starting.done():
                    starting.result()
                self.consumer.check_group()
                if self.running:
                    self.progressed_at = time.monotonic()
                elif time.monotonic() - self.progressed_at > STALLED_AFTER:
                    # Faust's recovery ends without a word when one of its requests times out.
                    raise TimeoutError(f"no assignment or recovery for {STALLED_AFTER:.0f} s")
                await asyncio.sleep(0.25)
            raise self.crash_reason or RuntimeError("Faust crashed")
        finally:
            starting.cancel()

    async def leave(self) -> None:
        """Leaving the group spares the others the session timeout, but needs a broker."""
        self.consumer.positioned = set()
        await asyncio.wait([asyncio.ensure_future(self.stop())], timeout=5)

    async def commit_offsets(self, offsets: Mapping[TP, tuple[int, str]]) -> bool:
        """Each has its metadata. Returns whether the group still gives us these partitions, and waits for a broker."""
        asked = time.monotonic()
        try:
            await self.consumer.call("commit", {TopicPartition(*tp): offset for tp, offset in offsets.items()})
        except KafkaError:
            return False
        self._confirmed_at = asked
        return True

    async def _let_go(self, *_: object, **__: object) -> None:
        await self.owner.revoked()

    async def _go_on(self, *_: object, **__: object) -> None:
        recovery = self.tables.recovery  # type: ignore[attr-defined]
        if recovery._generation_id != self.consumer_generation_id or recovery.signal_recovery_start.is_set():
            return  # Faust also reports a recovery that the next rebalance cut short
        positioned = self.consumer.positioned
        # Or aiokafka would fetch back the states that we write, and stall the inputs while they lie unread.
        await self.consumer.call("pause", *(TopicPartition(*tp) for tp in recovery.active_tps))
        if positioned is self.consumer.positioned:
            await self.consumer.seek_wait(self.owner.positions())
            self._running_on = positioned

    def _new_transport(self) -> Any:
        transport = super()._new_transport()
        transport.Consumer = _BatchConsumer  # type: ignore[misc]
        return transport

    def _create_directories(self) -> None:
        """Nothing is kept on disk."""


def _settings(connection: KafkaConnection) -> dict[str, Any]:
    credentials: Any = faust.SSLCredentials(connection.tls) if connection.tls else None
    if connection.username:
        credentials = faust.SASLCredentials(
            username=connection.username,
            password=connection.password,
            mechanism=connection.sasl_mechanism,
            ssl_context=connection.tls,
        )
    return {
        "env": {},  # Faust would obey variables such as BROKER_URL
        "broker": [f"kafka://{server}" for server in connection.servers],
        "broker_credentials": credentials,
        "broker_client_id": "tripcoil",
        "broker_session_timeout": SESSION_TIMEOUT,
        "broker_heartbeat_interval": 1.0,
        "broker_rebalance_timeout": 20.0,
        "broker_request_timeout": 30.0,
        "consumer_max_fetch_size": FETCH_BYTES,
        "stream_wait_empty": False,
        "table_standby_replicas": 0,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
    }
