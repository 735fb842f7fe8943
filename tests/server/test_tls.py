"""A server that wants a client certificate on every listener."""

import json
import ssl
import urllib.request

import grpc
import pytest

import tripcoil
from tests.guard.support import Tools, refusal
from tests.otlp.conftest import METHODS
from tests.support import flood, kafka
from tests.support.certificates import self_signed
from tests.support.parts import eventually
from tests.support.servers import OPERATOR_TOKEN, Server, request
from tests.support.traffic import unique

pytestmark = pytest.mark.slow

TOKEN = "agent-token-for-tests"


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    """The one certificate is the server's, the clients' and their authority."""
    return self_signed(tmp_path_factory.mktemp("identity"), "test")


@pytest.fixture(scope="module")
def known(identity):
    context = ssl.create_default_context(cafile=identity[0])
    context.load_cert_chain(*identity)
    return context


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def server(request, tmp_path_factory, identity, known):
    certificate, key = identity
    options = ["--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", certificate]
    env = {"TRIPCOIL_AGENT_TOKEN": TOKEN}
    if request.param == "kafka":
        topics = kafka.namespace()
        options, env = [*options, "--kafka", topics.address], env | topics.env
    server = Server(tmp_path_factory.mktemp("tls"), *options, policy="loops: {embeddings: null}", env=env)
    try:
        server.start(wait=False)
        eventually(lambda: fetch(f"{server.control}/readyz", known) == 200, timeout=120)
        yield server
    finally:
        server.stop()


def https(url):
    return url.replace("http:", "https:")


def fetch(url, context, body=None, token=TOKEN):
    """The status of a success, else None."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/x-protobuf"}
    try:
        sent = urllib.request.Request(https(url), body, headers)
        with urllib.request.urlopen(sent, context=context, timeout=30) as response:
            return response.status
    except OSError:
        return None


def test_http_listeners_want_tls_and_a_certificate(server, identity, known):
    trusting = ssl.create_default_context(cafile=identity[0])
    for url, body in [(f"{server.control}/readyz", None), (f"{server.otlp_http}/v1/traces", flood.turn(2))]:
        assert [fetch(url, context, body) for context in (trusting, known)] == [None, 200]
        with pytest.raises(OSError):
            request(url, body, TOKEN)


def test_grpc_wants_a_certificate(server, identity, known):
    certificate, key = (path.read_bytes() for path in identity)

    def export(*own):
        with grpc.secure_channel(server.otlp_grpc, grpc.ssl_channel_credentials(certificate, *own)) as channel:
            channel.unary_unary(METHODS["traces"])(flood.turn(1), metadata=[("authorization", f"Bearer {TOKEN}")])

    with pytest.raises(grpc.RpcError):
        export()
    export(key, certificate)
    eventually(lambda: fetch(f"{server.control}/v1/sessions/{flood.name(1)}", known, token=OPERATOR_TOKEN) == 200)


def test_a_guard_hears_commands_and_claims_writes(server, known):
    def guarded(**options):
        return tripcoil.Guard(https(server.control), token=TOKEN, tls=known, **options)

    kill = json.dumps({"kind": "kill", "force": True, "session": "killed", "reason": "a test"}).encode()
    with guarded(local_loops=False) as guard, guard.session("killed"):
        assert fetch(f"{server.control}/v1/overrides", known, kill, OPERATOR_TOKEN) == 200
        assert eventually(lambda: refusal(Tools(guard).fetch, unique())).command.rule == "override.kill"
    with guarded() as guard, guard.session("writer"):
        assert Tools(guard).send_email("a@example.org") == {"sent": 1}
    with guarded() as guard, guard.session("writer"):
        assert refusal(Tools(guard).send_email, "a@example.org").command.rule == "risk.duplicate"
