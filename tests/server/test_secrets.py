"""No secret in arguments, results or messages shows up anywhere that tripcoil writes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.content.shapes import SHAPES, filled
from tests.server.agent import Agent
from tests.support.parts import eventually
from tests.support.servers import HOSTS, serving
from tests.support.stored import contents
from tests.support.traffic import Run
from tripcoil.streams.kafka.topics import TOPICS

POLICY = """
workflows: {"*": {tools: {pay: {risk: R3, approval: required}}}}
services: {bank: {tools: [fetch], failures: 3}}
"""
# Made up, and put together here so that no scanner takes this file for a leak.
SECRETS = {
    "api_key": "sk-" + "proj-Zq81LmVb07TtyXw3Kd9RfUe2",
    "password": "correct" + "-horse-battery",
    "note": "Bearer " + "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiI3In0.c2lnbmF0dXJlLW9mLWl0",
    "to": "jane.roe" + "@example.org",
    "card": "4111 1111 1111 1111",
    "dsn": "postgres://app:" + "hunter2hunter2@db/x",
    "remark": "AKIA" + "IOSFODNN7EXAMPLE",
}
TELLTALES = ["Zq81LmVb07", "horse-battery", "eyJzdWIiOiI3In0", "jane.roe", "4111 1111 1111", "hunter2", "IOSFODNN7"]


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            receiver.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as receiver:
        receiver.bodies = []
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        yield receiver
        receiver.shutdown()


@pytest.mark.parametrize("host", HOSTS)
def test_planted_secrets_are_nowhere(tmp_path, host, webhook):
    env = {"TRIPCOIL_WEBHOOK_URL": f"http://127.0.0.1:{webhook.server_port}", "TRIPCOIL_WEBHOOK_SECRET": "k" * 32}
    with serving(tmp_path, host=host, policy=POLICY, env=env) as server:
        for name, secret in SECRETS.items():
            run = Run().turn(f"Use {name}={secret}")
            for _ in range(8):
                run.tool("fetch", {name: secret, "marker": "visible"}, error=f"503 for {name}={secret}")
                run.model(f"I will try {name}={secret} again.")
            run.tool("read", {name: secret}, json.dumps({name: secret}))
            server.export(run.take())
            if name != "to":  # an approver must see the recipient
                assert Agent(server).check("pay", {name: secret})["action"] == "pause"
            Agent(server).report("read", {name: secret}, error=f"{name}: {secret}")
            eventually(lambda run=run: (server.session(run.session) or {}).get("commands"))
        eventually(lambda: webhook.bodies)
        written = {"metrics": server.as_agent("/metrics").encode(), "webhook": b"".join(webhook.bodies)}
    written |= {str(path): contents(path) for path in tmp_path.rglob("*") if path.is_file()}
    if server.kafka:
        records = (record for topic in TOPICS for record in server.kafka.read(topic))
        written["topics"] = b"".join(record.value or b"" for record in records)
    assert b"visible" in written.get("topics", b"".join(written.values()))
    assert [(where, each) for where, text in written.items() for each in TELLTALES if each.encode() in text] == []


def test_no_shape_of_secret_and_no_prompt_is_anywhere(tmp_path, webhook):
    env = {"TRIPCOIL_WEBHOOK_URL": f"http://127.0.0.1:{webhook.server_port}", "TRIPCOIL_WEBHOOK_SECRET": "k" * 32}
    prompt = "I am Maria Gonzalez of 12 Elm Street, and I have lupus"
    with serving(tmp_path, env=env) as server:
        for tool, arguments, value in [*SHAPES, ("search", {"query": "§", "id": "INV-7"}, prompt)]:
            run = Run().turn(prompt)
            for _ in range(4):
                run.tool(tool, filled(arguments, value), error=f"{value} was rejected")
            run.model(f"You said: {prompt}")
            server.export(run.take())
        eventually(lambda: b"search(query=\xe2\x80\xa6, id=INV-7) failed" in b"".join(webhook.bodies))
        written = {"commands": json.dumps(server.as_agent("/v1/commands")).encode()}
        assert b"INV-7" in written["commands"]
        written |= {"metrics": server.as_agent("/metrics").encode(), "webhook": b"".join(webhook.bodies)}
    written |= {str(path): contents(path) for path in tmp_path.rglob("*") if path.is_file()}
    assert b"INV-7" in written[str(server.log_file)]
    planted = {"Gonzalez", "Elm Street", "lupus", *(value for _, _, value in SHAPES)}
    assert [(where, each) for where, text in written.items() for each in planted if each.encode() in text] == []
