"""A broker that wants TLS, SCRAM or tokens, refuses topic settings, and gives each role only its documented rights."""

import asyncio
import base64
import json
import re
import time
import uuid
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAuthorizationFailedError
from aiokafka.protocol.admin import CreateAclsRequest

import tripcoil
from tests.kafka import workload
from tests.kafka.cluster import Cluster, deliver
from tests.kafka.conftest import hosted, until
from tests.kafka.test_host import BODIES, judged_as_in_replay
from tests.kafka.test_snapshots import claim
from tests.support import kafka
from tests.support.certificates import self_signed
from tests.support.parts import ROOT, eventually, free_port
from tripcoil.collector.errors import Unavailable
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import administering
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.host import KafkaHost
from tripcoil.streams.kafka.recorded import read_history
from tripcoil.streams.kafka.snapshots import Snapshots
from tripcoil.streams.kafka.topics import ensure_topics
from tripcoil.streams.store.history_reader import HistoryReader

pytestmark = pytest.mark.slow

ROLES = "collector", "processor", "control"
TOPIC, GROUP, TRANSACTIONAL_ID = 2, 3, 5  # the protocol's codes
LITERAL, PREFIXED = 3, 4
READ, WRITE, DELETE, DESCRIBE = 3, 4, 6, 8
ALLOW = 3


def documented(role):
    """The topics that it reads, the topics that it writes, and its groups."""
    (row,) = re.findall(rf"^\| {role} \|(.*)\|$", (ROOT / "docs/kafka.md").read_text(), re.MULTILINE)
    return [re.findall("`(.+?)`", cell) for cell in row.split("|")]


async def grant(connection):
    rules = [("replay", TOPIC, connection.topic("history"), LITERAL, READ)]
    rules += [("guard", TOPIC, connection.topic("control"), LITERAL, READ)]
    rules += [("collector", GROUP, connection.group("processors"), LITERAL, DESCRIBE)]
    rules += [("processor", TRANSACTIONAL_ID, connection.group("processors-"), PREFIXED, WRITE)]
    rules += [("control", TOPIC, connection.topic("decisions"), LITERAL, DELETE)]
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


def broker_settings(folder, addresses):
    protocols = {"CLIENT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", "LOCKED": "SASL_SSL", "TLS": "SSL"}
    protocols |= {"MUTUAL": "SSL", "SCRAM": "SASL_PLAINTEXT", "OAUTH": "SASL_SSL", "IAM": "SASL_SSL"}
    oauth = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
    oauth += ' unsecuredLoginStringClaim_sub="x";'
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    return {
        "listeners": ",".join(f"{name}://{address}" for name, address in addresses.items()),
        "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
        "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.locked.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.scram.scram-sha-512.sasl.jaas.config": scram,
        **{f"listener.name.{name}.sasl.enabled.mechanisms": "OAUTHBEARER" for name in ("oauth", "iam")},
        **{f"listener.name.{name}.oauthbearer.sasl.jaas.config": oauth for name in ("oauth", "iam")},
        "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 600_000,  # or when the token expires
        "listener.name.iam.oauthbearer.sasl.server.callback.handler.class": "ManagedService$Iam",
        "create.topic.policy.class.name": "ManagedService",
        "listener.name.locked.ssl.client.auth": "required",
        "listener.name.mutual.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "client.crt",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client;User:admin",
    }


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Its plain listener is the administrator's."""
    folder = tmp_path_factory.mktemp("locked")
    self_signed(folder, "broker")
    self_signed(folder, "client")
    broker = kafka.Broker(folder, users={user: f"secret-of-{user}" for user in (*ROLES, "replay", "guard", "admin")})
    for user, password in broker.users.items():
        (folder / user).write_text(f"{password}\n")
    names = "CONTROLLER", "LOCKED", "TLS", "MUTUAL", "SCRAM", "OAUTH", "IAM"
    others = {name: f"127.0.0.1:{free_port()}" for name in names}
    broker.listeners = {"CLIENT": broker.address, **others}
    broker.settings = broker_settings(folder, broker.listeners)
    kafka.stop_shared_broker()
    broker.compile(ROOT / "tests/kafka/ManagedService.java")
    try:
        yield broker.start()
    finally:
        broker.kill()


@pytest.fixture(scope="module")
def locked(broker):
    """Topics made beforehand. Roles reach them by mutual TLS and SCRAM, and `read` as the administrator."""
    topics = kafka.Namespace(broker)
    topics.env["TRIPCOIL_KAFKA_GROUP_PREFIX"] = "groups-of-tripcoil."
    asyncio.run(ensure_topics(topics.connection))
    asyncio.run(grant(topics.connection))
    topics.address = broker.listeners["LOCKED"]
    return topics


def credentials(topics, user, **changes):
    folder = topics.broker.folder
    settings = {"USERNAME": user, "PASSWORD_FILE": folder / user, "CA_FILE": folder / "broker.crt"}
    settings |= {"CERT_FILE": folder / "client.crt", "KEY_FILE": folder / "client.key"} | changes
    return {f"TRIPCOIL_KAFKA_{name}": str(value) for name, value in settings.items()}


def connection_of(locked, user, **changes):
    return KafkaConnection.from_url(locked.address, locked.env | credentials(locked, user, **changes))


def assert_guard_obeys_a_kill(control, address, env, monkeypatch):
    control.override("kill", session="session-1")
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with tripcoil.Guard(f"kafka://{address}") as guard:
        eventually(lambda: guard.state == "connected")
        with guard.session("session-1"), pytest.raises(tripcoil.Stopped, match="operator"):
            guard.tool(lambda: "never", name="read")()


def test_each_role_works_with_its_documented_permissions(locked, tmp_path, monkeypatch):
    bodies = [workload.request(range(6), number) for number in range(12)]
    expected = workload.undisturbed(bodies)
    with Cluster(tmp_path, locked) as cluster:
        collector, processor, control = (cluster.add(role, env=credentials(locked, role)) for role in ROLES)
        cluster.wait_until_ready()
        for body in bodies:
            deliver(collector, body)
        for name, verdict in expected.items():
            eventually(lambda: (report := control.session(name)) and workload.verdict(report) == verdict)  # noqa: B023
        assert workload.verdicts(HistoryReader(asyncio.run(read_history(connection_of(locked, "replay"))))) == expected

        assert_guard_obeys_a_kill(control, locked.address, locked.env | credentials(locked, "guard"), monkeypatch)
        eventually(lambda: any(record.key == b"session-1" for record in locked.read("dead-letters")))
        assert [server.stop() for server in (collector, processor, control)] == [0, 0, 0]
        assert locked.read("sessions-changelog")
        assert not any(word in server.log for server in cluster.servers for word in ("secret-of", "may not"))


@pytest.mark.parametrize(
    ("listener", "unset"),
    [
        ("TLS", ["USERNAME", "PASSWORD_FILE", "CERT_FILE", "KEY_FILE"]),
        ("MUTUAL", ["USERNAME", "PASSWORD_FILE"]),
        ("SCRAM", ["CA_FILE", "CERT_FILE", "KEY_FILE"]),
    ],
)
def test_every_role_and_a_guard_work_with_each_protection_alone(broker, tmp_path, monkeypatch, listener, unset):
    topics = kafka.Namespace(broker)
    topics.address = broker.listeners[listener]
    topics.env |= credentials(topics, "admin", **dict.fromkeys(unset, ""))
    with Cluster(tmp_path, topics) as cluster:
        server = cluster.add("all")
        cluster.wait_until_ready()
        deliver(server, workload.request([1], 0))
        eventually(lambda: server.session("session-1"))
        assert_guard_obeys_a_kill(server, topics.address, topics.env, monkeypatch)


def managed(broker, service, listener, **settings):
    topics = kafka.Namespace(broker, partitions=2)
    settings |= {"CA_FILE": broker.folder / "broker.crt", "TOPIC_PREFIX": f"{service}.{uuid.uuid4().hex[:8]}."}
    env = topics.env | {f"TRIPCOIL_KAFKA_{name}": str(value) for name, value in settings.items()}
    address = broker.listeners[listener]
    return SimpleNamespace(address=address, env=env, connection=KafkaConnection.from_url(address, env))


def jwt(seconds=600):
    """Unsigned, which is what Apache Kafka's own validator takes."""
    parts = {"alg": "none"}, {"sub": "admin", "iat": time.time() - 1, "exp": time.time() + seconds}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


async def settings_of(topics, name):
    async with administering(topics.connection) as admin:
        (answer,) = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topics.connection.topic(name))]
        )
    return {key: value for key, value, *_ in answer.resources[0][-1]}


async def test_a_service_that_refuses_settings_and_wants_short_lived_tokens_from_a_server(broker, caplog):
    asked = []

    async def grant_token(request):
        asked.append((request.headers["Authorization"], dict(await request.post()), time.time()))
        return web.json_response({"access_token": jwt(seconds=6), "expires_in": 6})

    async with RawTestServer(grant_token) as server:
        oauth = {
            "OAUTH_TOKEN_URL": server.make_url("/"),
            "USERNAME": "id",
            "PASSWORD": "s3cret",
            "OAUTH_SCOPE": "kafka",
        }
        topics = managed(broker, "confluent", "OAUTH", **oauth, OAUTH_EXTENSIONS="logicalCluster=lkc-1")
        async with hosted(topics) as (host, view):
            await until(lambda: time.time() > asked[0][-1] + 7)  # the broker drops connections whose token has expired
            for body in BODIES[:4]:
                while not await is_taken(host, body):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            await judged_as_in_replay(view, BODIES[:4])
        assert (await settings_of(topics, "control"))["segment.ms"] == "21600000"
        assert (await settings_of(topics, "sessions-changelog"))["delete.retention.ms"] == "3600000"
    assert asked[-1][:2] == ("Basic aWQ6czNjcmV0", {"grant_type": "client_credentials", "scope": "kafka"})
    assert "Kafka refuses compression.type=lz4 on sessions" in caplog.text
    assert "s3cret" not in caplog.text


async def is_taken(host, body):
    with suppress(Unavailable):
        await host.publish(workload.outbox(body))
        return True


def test_every_role_and_a_guard_work_with_msk_iam(broker, tmp_path, monkeypatch, fake_aws):
    topics = managed(broker, "msk", "IAM", SASL_MECHANISM="AWS_MSK_IAM", AWS_REGION="eu-west-1")
    with Cluster(tmp_path, topics) as cluster:
        server = cluster.add("all")
        cluster.wait_until_ready()
        deliver(server, workload.request([1], 0))
        eventually(lambda: server.session("session-1"))
        assert_guard_obeys_a_kill(server, topics.address, topics.env, monkeypatch)


async def test_a_users_own_settings_are_applied_or_named_as_refused(broker, tmp_path):
    def with_settings(text, token=None):
        (tmp_path / "token").write_text(f"{token or jwt()}\n")
        return managed(broker, "hubs", "OAUTH", OAUTH_TOKEN_FILE=tmp_path / "token", TOPIC_CONFIG=text)

    await ensure_topics((topics := with_settings("history:retention.ms=3600000")).connection)
    kept = [(await settings_of(topics, name))["retention.ms"] for name in ("history", "decisions")]
    assert kept == ["3600000", str(90 * 86_400_000)]
    assert (await settings_of(topics, "control"))["cleanup.policy"] == "compact"
    for text, token, cause in [
        ("segment.ms=5", None, "segment.ms cannot be 5.*TRIPCOIL_KAFKA_TOPIC_CONFIG"),
        ("histroy:retention.ms=5", None, "names histroy"),
        ("", jwt(seconds=-0.5), "did not accept .* the token"),
    ]:
        with pytest.raises(KafkaSetupError, match=cause):
            await KafkaHost(with_settings(text, token).connection).start()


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


def test_a_collector_that_may_not_see_the_backlog_says_so_and_works_on(locked, tmp_path):
    with Cluster(tmp_path, locked) as cluster:
        collector = cluster.add("collector", env=credentials(locked, "control"))  # which writes the same topics
        cluster.wait_until_ready()
        eventually(lambda: "may not Describe" in collector.log)
        deliver(collector, workload.request([100], 0))


async def test_a_missing_permission_ends_the_process_with_its_cause(locked):
    as_collector = SimpleNamespace(connection=connection_of(locked, "collector"))
    with pytest.raises(KafkaSetupError, match=r"may not join a consumer group|lacks a permission"):
        async with hosted(as_collector, "processor"):
            pass


async def test_only_a_user_who_may_delete_cuts_the_decisions(locked, tmp_path):
    as_control = SimpleNamespace(connection=connection_of(locked, "control"))
    async with hosted(as_control, "control", folder=tmp_path) as (host, view):
        assert (await host.decide(claim("paid"))).action is None
        with pytest.raises(TopicAuthorizationFailedError):
            await Snapshots(connection_of(locked, "collector"), None, view).cut()
        await host._materializer.snapshots.cut()
        assert (await host._materializer.snapshots._first()).offset > 0
    async with hosted(as_control, "control") as (host, _):
        assert (await host.decide(claim("paid", 1))).rule == "risk.duplicate"
