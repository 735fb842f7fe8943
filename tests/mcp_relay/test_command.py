"""`tripcoil mcp` as a process, between the real client and a real server."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from tests.support.parts import eventually, free_port
from tests.support.servers import TRIPCOIL, serving, tripcoil
from tripcoil.detectors.command import MARKER

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*deprecated")]
SHOP = [sys.executable, str(Path(__file__).with_name("shop.py"))]
POLICY = "workflows: {mcp: {tools: {refund: {risk: R3}, ship: {risk: R3, approval: required}}}}"


async def choose_red(context, params):
    return types.ElicitResult(action="accept", content={"name": "red"})


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text="large"), model="scripted")


async def roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///shop")])


def client_of(arguments, log, **options):
    env = {"SHOP_LOG": str(log), "SHOP_KEY": "open sesame", "TRIPCOIL_OPERATOR_TOKEN": "not for the shop"}
    command = StdioServerParameters(command=TRIPCOIL[0], args=[*TRIPCOIL[1:], "mcp", *map(str, arguments)], env=env)
    callbacks = {"elicitation_callback": choose_red, "sampling_callback": sample, "list_roots_callback": roots}
    return Client(command, **callbacks, **options)


def text(result):
    return "\n".join(block.text for block in result.content)


@pytest.fixture(scope="module")
def shared_log(tmp_path_factory):
    return tmp_path_factory.mktemp("shop") / "log"


@pytest.fixture
def log(shared_log):
    shared_log.write_text("")
    return shared_log


@pytest.fixture(scope="module")
def upstream(shared_log):
    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    port = free_port()
    with subprocess.Popen([*SHOP, str(port)], env={**os.environ, "SHOP_LOG": str(shared_log)}) as process:
        try:
            eventually(is_listening, 120)
            yield ["--upstream", f"http://127.0.0.1:{port}/mcp", "--header", "X-Key: ${SHOP_KEY}"]
        finally:
            process.kill()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_all_but_a_loop_passes_both_ways(request, log, transport, mode):
    logged, progress = asyncio.Queue(), asyncio.Queue()
    server = ["--", *SHOP] if transport == "stdio" else request.getfixturevalue("upstream")
    async with client_of(server, log, mode=mode, logging_callback=logged.put) as client:
        assert (client.protocol_version < "2026") == (mode == "legacy")
        assert client.instructions == "Sells things."
        assert (await client.list_tools()).tools[0].annotations.read_only_hint
        assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
        assert (await client.get_prompt("greet", {"name": "Zoë"})).messages[0].content.text == "Greet Zoë."
        with pytest.raises(MCPError, match="shop://nothing"):
            await client.read_resource("shop://nothing")
        if mode == "legacy":
            assert text(await client.call_tool("consult")) == "red large file:///shop"
            assert (await logged.get()).data == "consulted"
        else:
            assert text(await client.call_tool("ship", {"order": "A"})) == "Shipped in red."
        assert "TRIPCOIL_OPERATOR_TOKEN" not in text(await client.call_tool("environment")) or transport == "http"

        slow = client.call_tool("stocktake", {"forever": True}, progress_callback=lambda *told: progress.put(told))
        slow = asyncio.create_task(slow)
        assert await progress.get() == (1, 2, "half way")
        slow.cancel()
        await asyncio.to_thread(eventually, lambda: "cancelled" in log.read_text())

        results = [await client.call_tool("look_up", {"item": "thé"}) for _ in range(12)]
    ran = [result for result in results if not result.is_error]
    assert text(ran[0]) == "thé costs 453 cents."
    assert sum(MARKER in text(result) for result in ran) == 1
    assert len(ran) == log.read_text().count("look_up") <= 6
    assert all(text(result).startswith(MARKER) for result in results[len(ran) :])


async def test_connected_it_obeys_approvals_and_kills_and_writes_once(tmp_path, log):
    with serving(tmp_path, policy=POLICY) as server:
        async with client_of(["--url", server.control, "--session", "s1", "--user", "ann", "--", *SHOP], log) as client:
            await client.list_tools()
            first, again = [await client.call_tool("refund", {"order": "A"}) for _ in range(2)]
            assert first.structured_content == again.structured_content == {"order": "A", "cents": 250}
            assert "already carried out" in text(again)

            staged = await client.call_tool("ship", {"order": "A"})
            assert staged.is_error and "ship" not in log.read_text()
            server.override("approve", approval=text(staged).split()[-1].rstrip("."))
            assert text(await client.call_tool("ship", {"order": "A"})) == "Shipped in red."

            server.override("kill", user="ann")
            for number in range(10_000):
                if (await client.call_tool("look_up", {"item": f"tea {number}"})).is_error:
                    break
        assert eventually(lambda: (server.session("s1") or {}).get("tool_calls") == number + 2)
    assert log.read_text().splitlines()[:2] == ["refund A", "ship A"]


def test_a_server_that_dies_fails_the_open_call_and_ends_the_process(log):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TRIPCOIL, "mcp", "--", *SHOP], env={**os.environ, "SHOP_LOG": str(log)}, **pipes) as relay:

        def ask(method, params):
            print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=relay.stdin)
            relay.stdin.flush()
            return json.loads(relay.stdout.readline())

        assert ask("initialize", hello)["result"]["serverInfo"]["name"] == "shop"
        assert ask("shop/unknown", {})["error"]["code"] == -32601
        assert "is gone" in ask("tools/call", {"name": "crash"})["error"]["message"]
        assert relay.wait(60) == 1
        assert "lost the MCP server" in relay.stderr.read()


def test_a_command_that_does_not_exist_is_named():
    done = tripcoil("mcp", "--", "no-such-server", input="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no-such-server" in done.stderr and "Traceback" not in done.stderr


def test_a_missing_key_is_named(upstream):
    ping = "\ufeff" + json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}) + "\r\n"
    done = tripcoil("mcp", *upstream[:2], input=ping)
    assert "error" in json.loads(done.stdout) and "answered 401; give its key with --header" in done.stderr
