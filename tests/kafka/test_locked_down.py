"""A broker that wants mutual TLS and SCRAM, where each role has only the permissions that docs/kafka.md gives it."""

import asyncio
import re
import subprocess
from types import SimpleNamespace

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.admin import CreateAclsRequest

import tripcoil
from tests.kafka import workload
from tests.kafka.cluster import Cluster, export
from tests.kafka.conftest import hosted
from tests.support import kafka
from tests.support.parts import ROOT, eventually, free_port, program
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.host import KafkaHost
from tripcoil.streams.kafka.recorded import read_history
from tripcoil.streams.kafka.topics import ensure_topics
from tripcoil.streams.store.archive import Archive

pytestmark = pytest.mark.slow

ROLES = "collector", "processor", "control"
TOPIC, GROUP = 2, 3  # the protocol's codes
LITERAL, PREFIXED = 3, 4
READ, WRITE, DESCRIBE = 3, 4, 8
ALLOW = 3


def documented(role):
    """The topics that it reads, the topics that it writes, and its groups."""
    (row,) = re.findall(rf"^\| {role} \|(.*)\|$", (ROOT / "docs/kafka.md").read_text(), re.MULTILINE)
    return [re.findall("`(.+?)`", cell) for cell in row.split("|")]


async def grant(connection):
    rules = [("replay", TOPIC, connection.topic("history"), LITERAL, READ)]
    rules += [("guard", TOPIC, connection.topic("control"), LITERAL, READ)]
    for role in ROLES:
        reads, writes, groups = documented(role)
        rules += [(role, TOPIC, connection.topic_prefix, PREFIXED, DESCRIBE)]
        rules += [(role, TOPIC, connection.topic(name), LITERAL, READ) for name in reads]
        rules += [(role, TOPIC, connection.topic(name), LITERAL, WRITE) for name in writes]
        rules += [(role, GROUP, connection.group(name), LITERAL, READ) for name in groups]
    admin = AIOKafkaAdminClient(**connection.client_options())
    await admin.start()
    for user, kind, name, pattern, operation in rules:
        answer = await admin._send_request(
            CreateAclsRequest(kind, name, pattern, f"User:{user}", "*", operation, ALLOW)
        )
        assert answer.creation_responses[0][0] == 0
    await admin.close()


def self_signed(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    command = [program("openssl", "install OpenSSL"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (folder / f"{name}.pem").write_text(key.read_text() + certificate.read_text())


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """Its plain listener is the administrator's."""
    folder, port = tmp_path_factory.mktemp("locked"), free_port()
    self_signed(folder, "broker")
    self_signed(folder, "client")
    broker, controller = kafka.Broker(folder), f"127.0.0.1:{free_port()}"
    broker.settings = {
        "listeners": f"CLIENT://{broker.address},LOCKED://127.0.0.1:{port},CONTROLLER://{controller}",
        "controller.quorum.voters": f"1@{controller}",
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,LOCKED:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.locked.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "listener.name.locked.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "client.crt",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    for user in (*ROLES, "replay", "guard"):
        broker.users[user] = f"secret-of-{user}"
        (folder / user).write_text(f"secret-of-{user}\n")
    kafka.stop_shared_broker()
    try:
        topics = kafka.Namespace(broker.start())
        topics.env["TRIPCOIL_KAFKA_GROUP_PREFIX"] = "groups-of-tripcoil."
        asyncio.run(ensure_topics(topics.connection))
        asyncio.run(grant(topics.connection))
        topics.address = f"127.0.0.1:{port}"  # for the roles; its `url` stays the administrator's
        yield topics
    finally:
        broker.kill()


def credentials(locked, user, **changes):
    folder = locked.broker.folder
    settings = {"USERNAME": user, "PASSWORD_FILE": folder / user, "CA_FILE": folder / "broker.crt"}
    settings |= {"CERT_FILE": folder / "client.crt", "KEY_FILE": folder / "client.key"} | changes
    return {f"TRIPCOIL_KAFKA_{name}": str(value) for name, value in settings.items()}


def connection_of(locked, user, **changes):
    return KafkaConnection.from_url(locked.address, locked.env | credentials(locked, user, **changes))


def test_each_role_works_with_its_documented_permissions(locked, tmp_path, monkeypatch):
    bodies = [workload.request(range(6), number) for number in range(12)]
    expected = workload.undisturbed(bodies)
    with Cluster(tmp_path, locked) as cluster:
        collector, processor, control = (cluster.add(role, env=credentials(locked, role)) for role in ROLES)
        cluster.wait_until_ready()
        assert [export(collector, body) for body in bodies] == [200] * 12
        for name, verdict in expected.items():
            eventually(lambda: (report := control.session(name)) and workload.verdict(report) == verdict)  # noqa: B023
        assert workload.verdicts(Archive(asyncio.run(read_history(connection_of(locked, "replay"))))) == expected

        control.override("kill", session="session-1")
        eventually(lambda: any(record.key == b"session-1" for record in locked.read("dead-letters")))
        for name, value in (locked.env | credentials(locked, "guard")).items():
            monkeypatch.setenv(name, value)
        with tripcoil.Guard(f"kafka://{locked.address}") as guard:
            eventually(lambda: guard.state == "connected")
            with guard.session("session-1"), pytest.raises(tripcoil.Stopped, match="operator"):
                guard.tool(lambda: "never", name="read")()
        assert [server.stop() for server in (collector, processor, control)] == [0, 0, 0]
        assert locked.read("sessions-changelog")
        assert not any("secret-of" in server.log for server in cluster.servers)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"PASSWORD_FILE": "", "PASSWORD": "wrong"}, "did not accept the user name and password"),
        ({"SASL_MECHANISM": "plain"}, "does not offer this TRIPCOIL_KAFKA_SASL_MECHANISM"),
        ({"CA_FILE": ""}, "certificate is not trusted"),
        ({"TOPIC_PREFIX": "others."}, "topic others.[a-z-]+ is missing or hidden from this Kafka user"),
    ],
)
async def test_wrong_settings_are_named(locked, changes, cause):
    with pytest.raises(KafkaSetupError, match=cause):
        await KafkaHost(connection_of(locked, "collector", **changes)).start()


async def test_a_client_with_no_certificate_is_pointed_to_the_settings(locked):
    with pytest.raises(KafkaSetupError, match="settings for TLS or SASL"):
        await read_history(connection_of(locked, "replay", CERT_FILE="", KEY_FILE=""))


async def test_a_missing_permission_ends_the_process_with_its_cause(locked):
    as_collector = SimpleNamespace(connection=connection_of(locked, "collector"))
    with pytest.raises(KafkaSetupError, match=r"may not join a consumer group|lacks a permission"):
        async with hosted(as_collector, "processor"):
            pass
