"""What `tripcoil gateway` adds to a model call, beside the LiteLLM proxy, and `tripcoil mcp` to a tool call."""

import asyncio
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import time
from types import SimpleNamespace
from uuid import uuid4

import aiohttp
import msgspec
import psutil
from aiohttp import web
from mcp import Client, StdioServerParameters

from benchmarks.measure import Row, cpu_seconds
from tests.frameworks.environments import python_environment
from tests.gateway.parts import chunk, gateway_process, sse
from tests.support.parts import ROOT, eventually, free_port
from tests.support.servers import TRIPCOIL, request
from tests.support.traffic import words

KEY = "sk-proxy-key-for-benchmarks-0123456789"
TOOLS = [{"type": "function", "function": {"name": "fetch", "parameters": {"type": "object"}}}]
PIECES = 50  # of text, in a streamed reply
PAUSE = 0.02  # seconds between them
RESULT = 1000  # bytes
WORDS = words(5000).split()


def run(setup):
    cases = {  # bytes of transcript, agents at once, requests by each, and whether they stream
        "10 KB": (10_000, 1, setup.size(300, 3), False),
        "1 MB": (1_000_000, 1, setup.size(60, 3), False),
        "200 streams": (10_000, setup.size(200, 2), setup.size(5, 2), True),
    }
    with model() as direct, gateway_process(direct.url) as ours, contextlib.ExitStack() as stack:
        theirs = None if setup.quick else stack.enter_context(litellm(direct.url, setup.folder()))
        for what, case in cases.items():
            base = measure(direct, *case)[0]
            wall, cpu = measure(ours, *case)
            their_wall, their_cpu = measure(theirs, *case) if theirs else (wall, cpu)
            for name, mine, other in ("added delay, median", wall - base, their_wall - base), ("CPU", cpu, their_cpu):
                beside = f"LiteLLM {other * 1e3:.1f} ms, ratio {mine / other:.2f}" if theirs else ""
                yield Row(f"{what}: {name}", mine * 1e3, "ms", beside)
        yield Row("memory after those", megabytes(ours), "MB", f"LiteLLM {megabytes(theirs):.0f} MB" if theirs else "")
        agents = setup.size(5000, 2)
        for done in range(1, 5):
            asyncio.run(play(ours.url, 10_000, agents, 2, False, at_once=20))
            yield Row(f"memory after {done * agents:,} more conversations", megabytes(ours), "MB")
    shop = [sys.executable, str(ROOT / "tests/mcp_relay/shop.py")]
    commands = shop, [*TRIPCOIL, "mcp", "--", *shop]
    alone, wrapped = (asyncio.run(tool_calls(command, setup.size(1000, 3))) for command in commands)
    yield Row("mcp: added delay, median", (wrapped[0] - alone[0]) * 1e3, "ms", f"{alone[0] * 1e3:.1f} ms without it")
    yield Row("mcp: CPU", wrapped[1] * 1e3, "ms", f"the server needs {alone[1] * 1e3:.1f} ms")


def measure(server, size, agents, requests, stream):
    """The median seconds that a request takes, and the server's CPU for each."""
    asyncio.run(play(server.url, size, 1, 3, stream))
    before = cpu_seconds(server)
    times = asyncio.run(play(server.url, size, agents, requests, stream))
    return statistics.median(times), (cpu_seconds(server) - before) / len(times)


async def play(url, size, agents, requests, stream, at_once=200):
    """Each agent adds a tool call and its result with every request, and drops the oldest to keep its size."""
    times, turns = [], asyncio.Semaphore(at_once)
    asked = {"model": "gpt-4o-mini", "tools": TOOLS, "stream": stream}
    asked |= {"stream_options": {"include_usage": True}} if stream else {}

    async def agent(client):
        async with turns:
            rounds = [round_of(tool_call()) for _ in range(size // (RESULT + 250))]
            task = {"role": "user", "content": words(10)}
            for at in range(requests):
                body = msgspec.json.encode(asked | {"messages": [task, *(item for each in rounds for item in each)]})
                began = time.perf_counter()
                async with client.post(f"{url}/v1/chat/completions", data=body) as response:
                    answer = await response.read()
                times.append(time.perf_counter() - began)
                assert response.status == 200 and b"tripcoil" not in answer, (at, answer)
                rounds = [*rounds[1:], round_of(call_in(answer, stream))]

    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as client:
        await asyncio.gather(*(agent(client) for _ in range(agents)))
    return times


def tool_call():
    function = {"name": "fetch", "arguments": json.dumps({"page": uuid4().hex})}
    return {"id": f"call_{uuid4().hex[:24]}", "type": "function", "function": function}


def round_of(call):
    result = {"role": "tool", "tool_call_id": call["id"], "content": " ".join(random.choices(WORDS, k=RESULT // 8))}
    return [msgspec.Raw(msgspec.json.encode(item)) for item in ({"role": "assistant", "tool_calls": [call]}, result)]


def call_in(answer, stream):
    if not stream:
        return json.loads(answer)["choices"][0]["message"]["tool_calls"][0]
    line = next(line for line in answer.splitlines() if b'"fetch"' in line)
    return json.loads(line.removeprefix(b"data: "))["choices"][0]["delta"]["tool_calls"][0]


async def answer(client):
    body, head = await client.read(), {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": "gpt-4o-mini"}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    if b"include_usage" not in body:
        message = {"role": "assistant", "content": None, "tool_calls": [tool_call()]}
        choices = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
        return web.json_response(head | {"object": "chat.completion", "choices": choices, "usage": usage})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(client)
    for _ in range(PIECES):
        await response.write(sse(chunk(content=f"{random.choice(WORDS)} ") | head))
        await asyncio.sleep(PAUSE)
    last = chunk(tool_calls=[{"index": 0, **tool_call()}]), chunk("tool_calls"), {"choices": [], "usage": usage}
    await response.write(b"".join(sse(each | head) for each in last) + sse("[DONE]"))
    return response


@contextlib.contextmanager
def model():
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", "benchmarks.gateway", str(port)], cwd=ROOT) as process:
        try:
            yield listening(process, port)
        finally:
            process.kill()


@contextlib.contextmanager
def litellm(upstream, folder):
    """With one model, and no callback or database."""
    settings = {"model": "openai/gpt-4o-mini", "api_base": f"{upstream}/v1", "api_key": "none"}
    config, environment, port = folder / "litellm.yaml", python_environment("litellm-proxy"), free_port()
    config.write_text(json.dumps({"model_list": [{"model_name": "gpt-4o-mini", "litellm_params": settings}]}))
    command = [environment.bin / "litellm", "--config", config, "--host", "127.0.0.1", "--port", port]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with environment.start_command(command, env={"LITELLM_MASTER_KEY": KEY}, **quiet) as process:
        yield listening(process, port)


def listening(process, port):
    def answers():
        assert process.poll() is None
        with contextlib.suppress(OSError):
            return request(f"{url}/health/liveliness")

    url = f"http://127.0.0.1:{port}"
    eventually(answers, timeout=180)
    return SimpleNamespace(process=process, url=url)


def megabytes(server):
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


async def tool_calls(command, count):
    """The median seconds that a call takes, and the CPU for each in the command's own process."""
    times = []
    async with Client(StdioServerParameters(command=command[0], args=command[1:], env={"SHOP_LOG": os.devnull})) as mcp:
        await mcp.list_tools()
        server = SimpleNamespace(process=max(psutil.Process().children(), key=psutil.Process.create_time))
        before = cpu_seconds(server)
        for _ in range(count):
            item, began = words(3), time.perf_counter()
            result = await mcp.call_tool("look_up", {"item": item})
            times.append(time.perf_counter() - began)
            assert not result.is_error, result
        return statistics.median(times), (cpu_seconds(server) - before) / count


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, backlog=1024)
