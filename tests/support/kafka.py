"""A real Apache Kafka. Tests share one broker per process, and keep apart by topic prefix."""

import asyncio
import atexit
import functools
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.support.parts import ROOT, eventually, free_port, program
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.repartition import unjudged


class Broker:
    """It keeps its port and its topics over a restart. `settings` are Kafka's own."""

    def __init__(self, folder, settings=None, users=None, heap="512m"):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = Path(folder)
        self.log_file = self.folder / "broker.log"
        self.settings, self.users, self.heap = settings or {}, users or {}, heap
        self.process = None

    def start(self, wait=True):
        program("java", "install Java 17 or later")
        program("mvn", "install Maven")
        command = [sys.executable, ROOT / "deploy/local-kafka", "--port", str(self.port), "--data-dir", self.folder]
        command += [f"--set={key}={value}" for key, value in self.settings.items()]
        command += [f"--scram={user}={password}" for user, password in self.users.items()]
        self.folder.mkdir(exist_ok=True)
        with self.log_file.open("w") as log:
            env = {**os.environ, "KAFKA_HEAP_OPTS": f"-Xmx{self.heap}", "CLASSPATH": str(self.folder / "classes")}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        if wait:
            self.wait_until_ready()
        return self

    def compile(self, source):
        """Gives it a plug-in. Even a Java runtime has the compiler, as a module."""
        fetch = runpy.run_path(str(ROOT / "deploy/local-kafka"))
        if not fetch["JARS"].exists():
            fetch["fetch"]()
        jars = os.pathsep.join(map(str, fetch["JARS"].glob("kafka-clients-*.jar")))
        javac = program("java", "install Java 17 or later"), "-m", "jdk.compiler/com.sun.tools.javac.Main"
        subprocess.run([*javac, "-proc:none", "-cp", jars, "-d", self.folder / "classes", source], check=True)

    def wait_until_ready(self):
        eventually(lambda: not self.running or "Kafka Server started" in self.log_file.read_text(), timeout=240)
        assert self.running, self.log_file.read_text()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def kill(self):
        if self.running:
            self.process.kill()
            self.process.wait()


class Namespace:
    """A fresh set of topics and groups. Give a server `--kafka address` and `env`."""

    def __init__(self, broker, partitions=3, others=()):
        self.broker = broker
        self.address = ",".join(each.address for each in (broker, *others))
        self.url = f"kafka://{self.address}"
        self.env = {
            "TRIPCOIL_KAFKA_TOPIC_PREFIX": f"test-{uuid.uuid4().hex[:8]}.",
            "TRIPCOIL_KAFKA_PARTITIONS": str(partitions),
        }

    @property
    def connection(self):
        return KafkaConnection.from_url(self.url, self.env)

    def read(self, name):
        """Every committed record now on one of this namespace's topics, such as "control"."""
        return asyncio.run(_read(self.connection, self.connection.topic(name)))

    def wait_until_judged(self):
        """Until the processors have committed all their input. Nothing may be sending more."""
        eventually(lambda: not asyncio.run(unjudged(self.connection)), timeout=120)

    def stored(self, name):
        """The bytes that one of its topics takes on the broker's disk."""
        segments = self.broker.folder.glob(f"logs/{self.connection.topic(name)}-[0-9]*/*.log")
        return bytes_in(segments)

    def write(self, name, value, **options):
        asyncio.run(_write(self.connection, self.connection.topic(name), value, options))


def bytes_in(files):
    total = 0
    for file in files:
        with suppress(FileNotFoundError):  # retention has just deleted it
            total += file.stat().st_size
    return total


@functools.cache
def _shared():
    broker = Broker(tempfile.mkdtemp(prefix="tripcoil-kafka-"), {"log.cleaner.backoff.ms": 1000})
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
    async with AIOKafkaConsumer(topic, **connection.consumer_options()) as consumer:
        ends = await consumer.end_offsets([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
        for partition, end in ends.items():
            while await consumer.position(partition) < end:
                records += (await consumer.getmany(partition, timeout_ms=50)).get(partition, [])
    return records


async def _write(connection, topic, value, options):
    async with AIOKafkaProducer(**connection.client_options()) as producer:
        await producer.send_and_wait(topic, value, **options)
