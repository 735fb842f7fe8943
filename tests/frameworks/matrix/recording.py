"""What a set-up exported, kept as length-prefixed OTLP protobuf under xz, with the truth of its runs beside it.

To look at one: xzcat NAME.otlp.xz | tripcoil replay -
"""

import base64
import gzip
import json
import lzma
import re
import socket
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.frameworks.scripted_model import body_of
from tests.support.parts import CACHE, ROOT

FOLDER = Path(__file__).with_name("recordings")
SIGNALS = {"/v1/traces": ExportTraceServiceRequest, "/v1/logs": ExportLogsServiceRequest}
LONG_PROMPT = 300  # characters
_HEX_ID = re.compile(rb'("(?:trace|span|parentSpan)Id": ?")([0-9a-f]+)')


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = body_of(self)
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        if signal := SIGNALS.get(self.path):
            self.server.exports.append((signal, "json" in self.headers["Content-Type"], body))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving():
    """An OTLP endpoint, and the list of what it receives."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as server:
        server.exports = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.exports
        finally:
            server.shutdown()


def save_exports(name, exports, model):
    """Without this machine's paths and name, and without the frameworks' own long prompts."""
    prompts = {each.text for request in model.requests for each in request.messages if each.role == "system"}
    phrases = {
        phrase
        for prompt in prompts
        for phrase in re.findall(r"[A-Za-z][A-Za-z ,.:;()-]{20,}", prompt if len(prompt) > LONG_PROMPT else "")
        if not any(phrase in each.text for each in model.requests[-1].messages if each.role != "system")
    }
    places = [f"{CACHE}/environments", ROOT, sys.base_prefix, tempfile.gettempdir(), Path.home(), socket.gethostname()]
    unwanted = sorted({*phrases, *(str(each) for each in places if len(str(each)) > 3)}, key=len, reverse=True)
    with lzma.open(FOLDER / f"{name}.otlp.xz", "wb") as file:
        for signal, is_json, body in exports:
            request = json_format.Parse(_HEX_ID.sub(_as_base64, body), signal()) if is_json else signal.FromString(body)
            _remove(request, [each for each in unwanted if each.encode() in body])
            file.write(request.ByteSize().to_bytes(4) + request.SerializeToString())


def _as_base64(found):
    return found[1] + base64.b64encode(bytes.fromhex(found[2].decode()))


def _remove(message, unwanted):
    for field, value in message.ListFields() if unwanted else ():
        if isinstance(value, str):
            for each in unwanted:
                value = value.replace(each, "")
            setattr(message, field.name, value)
        elif field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                _remove(each, unwanted)


def exports_of(name):
    return lzma.decompress((FOLDER / f"{name}.otlp.xz").read_bytes())


def save_runs(name, runs):
    lines = [f" {json.dumps(ticket)}: {json.dumps(run, separators=(',', ':'))}" for ticket, run in runs.items()]
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def runs_of(name):
    """By ticket: the truth of each recorded run, and the faults that each guarded run had when it was last played."""
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}
