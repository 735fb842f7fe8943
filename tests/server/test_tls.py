import asyncio
import json
import ssl
import subprocess
import urllib.request

import grpc
import pytest

import tripcoil
from tests.guard.support import Tools, refusal
from tests.otlp.conftest import METHODS
from tests.support import flood
from tests.support.parts import eventually, program
from tests.support.servers import OPERATOR_TOKEN, Server, request
from tests.support.traffic import unique

TOKEN = "agent-token-for-tests"


@pytest.mark.slow
def test_mutual_tls_on_every_listener_with_a_guard(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    asked = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()  # noqa: SIM905
    openssl = program("openssl", "install it with your package manager")
    subprocess.run([openssl, *asked, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    trusting, known = (ssl.create_default_context(cafile=certificate) for _ in range(2))
    known.load_cert_chain(certificate, key)

    def fetch(url, context, body=None, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/x-protobuf"}
        try:
            sent = urllib.request.Request(url.replace("http:", "https:"), body, headers)
            with urllib.request.urlopen(sent, context=context, timeout=30) as response:
                return response.status
        except OSError:
            return None

    async def export_by_grpc(*identity):
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes(), *identity)
        async with grpc.aio.secure_channel(server.otlp_grpc, credentials) as channel:
            await channel.unary_unary(METHODS["traces"])(flood.turn(1), metadata=[("authorization", f"Bearer {TOKEN}")])

    options = "--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", certificate
    server = Server(tmp_path, *options, policy="loops: {embeddings: null}", env={"TRIPCOIL_AGENT_TOKEN": TOKEN})
    server.start(wait=False)
    try:
        eventually(lambda: fetch(f"{server.control}/readyz", known) == 200, timeout=120)
        for url, body in [(f"{server.control}/readyz", None), (f"{server.otlp_http}/v1/traces", flood.turn(2))]:
            assert [fetch(url, context, body) for context in (trusting, known)] == [None, 200]
            with pytest.raises(OSError):
                request(url, body, TOKEN)
        with pytest.raises(grpc.aio.AioRpcError):
            asyncio.run(export_by_grpc())
        asyncio.run(export_by_grpc(key.read_bytes(), certificate.read_bytes()))

        assert fetch(f"{server.control}/v1/sessions/{flood.name(1)}", known, token=OPERATOR_TOKEN) == 200

        address = server.control.replace("http:", "https:")
        kill = json.dumps({"kind": "kill", "session": "killed", "reason": "a test"}).encode()
        with tripcoil.Guard(address, token=TOKEN, tls=known, local_loops=False) as guard, guard.session("killed"):
            assert fetch(f"{server.control}/v1/overrides", known, kill, OPERATOR_TOKEN) == 200
            assert eventually(lambda: refusal(Tools(guard).fetch, unique())).command.rule == "override.kill"
        with tripcoil.Guard(address, token=TOKEN, tls=known) as guard, guard.session("writer"):
            assert Tools(guard).send_email("a@example.org") == {"sent": 1}
        with tripcoil.Guard(address, token=TOKEN, tls=known) as guard, guard.session("writer"):
            assert refusal(Tools(guard).send_email, "a@example.org").command.rule == "risk.duplicate"
    finally:
        server.stop()
