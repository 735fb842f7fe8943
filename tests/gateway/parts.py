"""A gateway in this process or in its own, and an upstream whose every byte a test decides."""

import asyncio
import json
import os
import subprocess
import threading
from contextlib import AsyncExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import tripcoil
from tests.support.servers import TRIPCOIL
from tripcoil.detectors.step import Kind
from tripcoil.gateway.conversations import Conversations
from tripcoil.gateway.proxy import listen


@contextmanager
def gateway(upstream, policy=None, server=None, wait=None, **options):
    """`steps` and `commands` are all that its Guard has judged and issued."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    with tripcoil.Guard(server, policy=policy) as guard:
        engine, steps, commands = guard._engine, [], []
        record, announce = engine.record, engine.announce
        engine.record = lambda local, agent, step: (steps.append(step), record(local, agent, step))
        engine.announce = lambda command, *rest: (commands.append(command), announce(command, *rest))
        conversations = Conversations(guard, wait)
        origin = upstream.url.removesuffix("/v1")
        port = loop.run_until_complete(stack.enter_async_context(listen(conversations, origin, **options)))
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield SimpleNamespace(
                url=f"http://127.0.0.1:{port}",
                guard=guard,
                conversations=conversations,
                steps=steps,
                commands=commands,
                tools=lambda: [step for step in steps if step.kind is Kind.TOOL and not step.refused],
                models=lambda: [step for step in steps if step.kind is Kind.MODEL and not step.refused],
                sessions=lambda: {step.session for step in steps},
            )
        finally:
            asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


@contextmanager
def gateway_process(upstream, *arguments, env=None):
    command = [*TRIPCOIL, "gateway", "--upstream", upstream.removesuffix("/v1"), "--listen", "127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    own = {name: value for name, value in os.environ.items() if not name.startswith("TRIPCOIL_")}
    with subprocess.Popen([*command, *map(str, arguments)], env=own | (env or {}), **pipes) as process:
        running = SimpleNamespace(process=process)
        try:
            while not (line := process.stdout.readline()).startswith("tripcoil gateway: "):
                assert line, "the gateway did not start"
            running.url = line.split()[2]
            yield running
        finally:
            process.terminate()
            running.log = process.communicate(timeout=60)[0]


@contextmanager
def upstream(answer):
    """`answer(request)` gives a JSON body, or yields the pieces of a stream. It may set `status` and `extra` first."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            self.raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = SimpleNamespace(path=self.path, headers=self.headers, raw=self.raw, status=200, extra={})
            request.json, request.hung_up = lambda: json.loads(request.raw), threading.Event()
            server.requests.append(request)
            reply = answer(request)
            is_whole = isinstance(reply, dict | bytes)
            self.send_response(request.status)
            headers = {"Content-Type": "application/json" if is_whole else "text/event-stream"} | request.extra
            for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
                self.send_header(name, value)
            try:
                self.end_headers()
                for piece in [reply] if is_whole else reply:
                    if piece is BREAK:
                        self.close_connection = True
                        return
                    data = piece if isinstance(piece, bytes) else json.dumps(piece).encode() if is_whole else sse(piece)
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
                self.wfile.write(b"0\r\n\r\n")
            except OSError:
                self.close_connection = True
                request.hung_up.set()

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.requests, server.handle_error = f"http://127.0.0.1:{server.server_port}", [], lambda *_: None
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


BREAK = object()  # in a stream: the connection is lost


def sse(event):
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def chunk(finish=None, **delta):
    return {"id": "chatcmpl-1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def write_policy(folder, text):
    (path := folder / "policy.yaml").write_text(text)
    return path


def in_place_of(model, url):
    """The `url` and `env` of a scripted model, pointed at a gateway."""
    origin = model.url.removesuffix("/v1")
    return SimpleNamespace(url=f"{url}/v1", env={name: value.replace(origin, url) for name, value in model.env.items()})
