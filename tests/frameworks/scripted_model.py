"""A model server on loopback that says what a test tells it to.

    with ScriptedModel([call("fetch_invoice", id="INV-7"), "Done."]) as model:
        python_environment().run(script, env=model.env)
    assert model.requests[-1].results == ["..."]

A reply is a text, a `call`, or a list of calls made together. A script is a list of replies, given in order, or a
function from a `Request` to a reply. Leaving the block fails the test if any request had to be rejected.
"""

import json
import re
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from uuid import uuid4

from tests.frameworks.providers import anthropic, gemini, openai_chat, openai_responses
from tests.frameworks.transcript import Call, Message, Rejected, Request, Usage, call, check_transcript

__all__ = ["ScriptedModel", "call"]

PROVIDERS = {"/v1/chat/completions": openai_chat, "/v1/responses": openai_responses, "/v1/messages": anthropic}
GEMINI_PATH = re.compile(r"/v1(beta)?/models/(?P<model>[^:]+):(generateContent|(?P<stream>streamGenerateContent))")
CHARACTERS_PER_TOKEN = 4
CACHE_BLOCK = 128


class ScriptedModel:
    def __init__(self, script):
        self.script = script if callable(script) else _in_order(script)
        self.requests = []  # answered, in order
        self.rejections = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{origin}/v1"
        self.env = {
            **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], self.url),
            **dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], origin),
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], "scripted"),
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        assert not self.rejections, f"the model rejected requests: {self.rejections}"

    @property
    def calls(self):
        """Every tool call that the model asked for."""
        return [asked for request in self.requests for asked in request.reply.calls]

    @property
    def usage(self):
        used = [request.usage for request in self.requests]
        return Usage(sum(u.input for u in used), sum(u.cached for u in used), sum(u.output for u in used))

    def reply_to(self, request):
        # Codex puts a hook's advice, as a developer's message, between a call and its result.
        check_transcript(
            [each for each in request.messages if each.role != "system" or request.path != "/v1/responses"]
        )
        request.reply = _message(self.script(request))
        request.usage = self._usage(request)
        request.answered_at = time.time()
        self.requests.append(request)

    def _usage(self, request):
        """Made-up counts that grow with the transcript. What the previous request sent counts as cached."""
        tokens = len(json.dumps(request.body)) // CHARACTERS_PER_TOKEN
        seen = min(tokens, self.requests[-1].usage.input) if self.requests else 0
        said = request.reply.text + "".join(asked.name + json.dumps(asked.arguments) for asked in request.reply.calls)
        return Usage(tokens, seen - seen % CACHE_BLOCK, 1 + len(said) // CHARACTERS_PER_TOKEN)


def _in_order(replies):
    remaining = iter(replies)

    def script(request):
        if (reply := next(remaining, None)) is None:
            raise Rejected("the script has no more replies")
        return reply

    return script


def _message(reply):
    if isinstance(reply, str):
        return Message("assistant", reply)
    calls = [reply] if isinstance(reply, Call) else reply
    return Message("assistant", calls=tuple(replace(asked, id=f"call_{uuid4().hex[:24]}") for asked in calls))


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # many runs may start at once


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path, body = urlsplit(self.path).path, body_of(self)
        if path not in PROVIDERS and not GEMINI_PATH.fullmatch(path):
            self._send(404, "application/json", "{}")
            return
        try:
            provider, request = self._read(path, json.loads(body))
            self.server.model.reply_to(request)
        except Exception as error:  # 400 is never retried, so a fault in the script ends the run too
            self.server.model.rejections.append(f"{self.path}: {error!r}")
            refusal = {"error": {"type": "invalid_request_error", "message": str(error)}}
            self._send(400, "application/json", json.dumps(refusal))
            return
        if request.stream:
            self._send(200, "text/event-stream", "".join(map(_server_sent, provider.events(request))))
        else:
            self._send(200, "application/json", json.dumps(provider.answer(request)))

    def _read(self, path, body):
        # Gemini puts in the path what the others put in the body.
        in_path = GEMINI_PATH.fullmatch(path)
        provider, asked = (gemini, in_path.groupdict()) if in_path else (PROVIDERS[path], body)
        tools, messages = provider.read(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        return provider, Request(path, headers, body, asked["model"], tools, messages, bool(asked.get("stream")))

    def _send(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Request-Id", f"req_{uuid4().hex}")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


def body_of(handler):
    if length := handler.headers["Content-Length"]:
        return handler.rfile.read(int(length))
    body = b""
    while size := int(handler.rfile.readline(), 16):
        body += handler.rfile.read(size + 2)[:-2]
    handler.rfile.readline()
    return body


def _server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
