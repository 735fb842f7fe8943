"""A cluster of three brokers."""

import asyncio
import shutil

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.kafka.cluster import Cluster, deployed
from tests.kafka.ordeal import WRITES, assert_undisturbed, decisions_survive, under_load
from tests.support import kafka
from tests.support.parts import eventually, free_port
from tripcoil.streams.kafka.clients import connect
from tripcoil.streams.kafka.topics import TOPICS, ensure_topics

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    """By node id. Each is a controller too, so any one of them may be lost."""
    folder = tmp_path_factory.mktemp("brokers")
    controllers = {node: f"127.0.0.1:{free_port()}" for node in (1, 2, 3)}
    brokers = {node: kafka.Broker(folder / str(node), heap="192m") for node in controllers}
    for node, broker in brokers.items():
        broker.settings = {
            "node.id": node,
            "listeners": f"CLIENT://{broker.address},CONTROLLER://{controllers[node]}",
            "controller.quorum.voters": ",".join(f"{voter}@{address}" for voter, address in controllers.items()),
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.replication.factor": 3,
        }
    try:
        for broker in brokers.values():
            broker.start(wait=False)
        for broker in brokers.values():
            broker.wait_until_ready()
        yield brokers
    finally:
        for broker in brokers.values():
            broker.kill()


@pytest.fixture
def topics(brokers):
    return kafka.Namespace(brokers[1], others=[brokers[2], brokers[3]])


def ask_admin(topics, question):
    async def ask():
        admin = AIOKafkaAdminClient(**topics.connection.client_options())
        try:
            await admin.start()
            return await question(admin)
        finally:
            await admin.close()

    return asyncio.run(connect(topics.connection, ask))  # it may first try a broker that has just died


def create(topics):
    asyncio.run(connect(topics.connection, lambda: ensure_topics(topics.connection)))


def partitions(topics, name):
    (topic,) = ask_admin(topics, lambda admin: admin.describe_topics([topics.connection.topic(name)]))
    return topic["partitions"]


def replication(topics):
    """Every pair of replicas and `min.insync.replicas` that the brokers report for tripcoil's topics."""
    found = set()
    for name in TOPICS:
        wanted = ConfigResource(ConfigResourceType.TOPIC, topics.connection.topic(name), {"min.insync.replicas": None})
        (answer,) = ask_admin(topics, lambda admin, wanted=wanted: admin.describe_configs([wanted]))
        (setting,) = answer.to_object()["resources"][0]["config_entries"]
        found |= {(len(each["replicas"]), int(setting["config_value"])) for each in partitions(topics, name)}
    return found


@pytest.mark.parametrize(("asked", "expected"), [("", (3, 2)), ("2", (2, 1)), ("1", (1, 1))])
def test_topics_are_replicated_as_asked_and_three_times_by_default(topics, asked, expected):
    topics.env["TRIPCOIL_KAFKA_REPLICATION"] = asked
    create(topics)
    assert replication(topics) == {expected}


def test_more_replicas_than_brokers_stop_the_start_with_the_cause(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        collector = cluster.add("collector", env={"TRIPCOIL_KAFKA_REPLICATION": "4"})
        assert collector.process.wait(120) == 2
        assert "replication factor of 4" in collector.log


def test_a_leader_that_dies_under_load_loses_nothing_and_is_not_waited_for(tmp_path, brokers, topics):
    with deployed(tmp_path, "kafka", WRITES, topics) as roles, decisions_survive(roles.control):
        with under_load(roles.collector) as load:
            load.advance(25)
            # The three partitions of each stage have a leader each, so this broker leads one of them too.
            brokers[partitions(topics, "decisions")[0]["leader"]].kill()
            load.advance(20)
        assert_undisturbed(load, roles.control)

        roles.control.kill()
        shutil.rmtree(roles.control.data_dir)  # so that all it knows comes from the brokers that are left
        assert_undisturbed(load, roles.control.start())


def test_topics_that_are_made_while_a_broker_is_down_are_replicated_all_the_same(brokers, topics):
    if all(broker.running for broker in brokers.values()):
        brokers[3].kill()
        eventually(lambda: len(ask_admin(topics, AIOKafkaAdminClient.describe_cluster)["brokers"]) == 2, timeout=60)
    create(topics)
    assert replication(topics) == {(3, 2)}
