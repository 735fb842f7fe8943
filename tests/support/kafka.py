"""A real Apache Kafka. Tests share one broker per process, and keep apart by topic prefix."""

import asyncio
import atexit
import functools
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.support.parts import ROOT, eventually, free_port, program
from tripcoil.kafka_connection import KafkaConnection


class Broker:
    def __init__(self, folder, *options):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = Path(folder)
        self.options = options
        self.process = None

    def start(self):
        program("java", "install Java 17 or later")
        program("mvn", "install Maven")
        log = self.folder / "broker.log"
        command = [sys.executable, ROOT / "deploy/local-kafka", "--port", str(self.port), "--data-dir", self.folder]
        with log.open("w") as output:
            self.process = subprocess.Popen([*command, *self.options], stdout=output, stderr=output)
        eventually(lambda: self.process.poll() is not None or "Kafka Server started" in log.read_text(), timeout=240)
        assert self.running, log.read_text()
        return self

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def kill(self):
        if self.running:
            self.process.kill()
            self.process.wait()


class Namespace:
    """A fresh set of topics and groups. Give a server `--kafka address` and `env`."""

    def __init__(self, broker, partitions=3):
        self.broker = broker
        self.address = broker.address
        self.url = f"kafka://{broker.address}"
        self.env = {
            "TRIPCOIL_KAFKA_TOPIC_PREFIX": f"test-{uuid.uuid4().hex[:8]}.",
            "TRIPCOIL_KAFKA_PARTITIONS": str(partitions),
        }

    @property
    def connection(self):
        return KafkaConnection.from_url(self.url, self.env)

    def read(self, name):
        """Every record now on one of this namespace's topics, such as "control"."""
        return asyncio.run(_read(self.connection, self.connection.topic(name)))

    def write(self, name, value, **options):
        asyncio.run(_write(self.connection, self.connection.topic(name), value, options))


@functools.cache
def _shared():
    broker = Broker(tempfile.mkdtemp(prefix="tripcoil-kafka-"))
    atexit.register(shutil.rmtree, broker.folder, ignore_errors=True)
    atexit.register(broker.kill)
    return broker


def shared_broker():
    broker = _shared()
    return broker if broker.running else broker.start()


def stop_shared_broker():
    """For a test that needs a broker with other settings. The next `shared_broker` starts it again."""
    _shared().kill()


def namespace(partitions=3):
    return Namespace(shared_broker(), partitions)


async def _read(connection, topic):
    records = []
    async with AIOKafkaConsumer(topic, auto_offset_reset="earliest", **connection.client_options()) as consumer:
        ends = await consumer.end_offsets([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
        for partition, end in ends.items():
            while await consumer.position(partition) < end:
                records += (await consumer.getmany(partition, timeout_ms=200)).get(partition, [])
    return records


async def _write(connection, topic, value, options):
    async with AIOKafkaProducer(**connection.client_options()) as producer:
        await producer.send_and_wait(topic, value, **options)
