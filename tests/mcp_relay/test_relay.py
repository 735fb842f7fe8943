"""The relay's decisions, with a function for a server."""

import asyncio
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tripcoil
from tripcoil.detectors.command import MARKER
from tripcoil.gateway.mcp import CANCELLED, McpRelay


def said(text, **fields):
    return {"result": {"content": [{"type": "text", "text": text}], **fields}}


class Wire:
    """`answer` gives the reply to a call's arguments, or None to leave the call open."""

    def __init__(self, guard, answer, wait=0.0):
        self.guard, self.answer, self.ids = guard, answer, itertools.count()
        self.to_client, self.to_server = asyncio.Queue(), []
        self.relay = McpRelay(guard, "s", {}, wait, 600)
        self.relay.connect(self.to_client.put, self._serve)

    async def _serve(self, message):
        self.to_server.append(message)
        if message.get("method") == "tools/call" and (reply := self.answer(message["params"]["arguments"])):
            await self.relay.from_server({"jsonrpc": "2.0", "id": message["id"], **reply})

    async def start(self, name, **arguments):
        params = {"name": name, "arguments": arguments}
        await self.relay.from_client({"id": (id := next(self.ids)), "method": "tools/call", "params": params})
        return id

    async def call(self, name, **arguments):
        await self.start(name, **arguments)
        return await self.to_client.get()

    async def refusal(self, name, **arguments):
        result = (await self.call(name, **arguments)).get("result", {})
        return result["content"][0]["text"] if result.get("isError") and MARKER in str(result) else ""


@pytest.fixture
def guard(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("""
services: {bank: {tools: [balance], failures: 3}}
workflows:
  "*":
    tools:
      pay: {risk: R3, not_committed: ["-32602"]}
      close: {risk: R4, approval: required}
      export: {timeout: 0.01}
""")
    return tripcoil.Guard(policy=policy)


JSON = st.recursive(st.none() | st.integers() | st.text(), lambda each: st.dictionaries(st.text(), each), max_leaves=4)
FIELDS = st.dictionaries(st.sampled_from(["requestId", "tools", "name", "content", "_meta", "x"]), JSON, max_size=3)
METHODS = st.sampled_from(["initialize", "tools/list", "resources/read", "sampling/createMessage", CANCELLED, "x/y"])


@given(st.lists(st.tuples(st.booleans(), st.none() | st.integers(0, 2), st.none() | METHODS, FIELDS), max_size=6))
def test_whatever_is_no_tool_call_passes_unchanged_and_in_order(messages):
    async def play():
        wire, sent = Wire(tripcoil.Guard(), said), {True: [], False: []}
        for by_client, id, method, fields in messages:
            message = {"id": id, **({"method": method, "params": fields} if method else {"result": fields})}
            sent[by_client].append(message)
            await (wire.relay.from_client if by_client else wire.relay.from_server)(message)
        assert wire.to_server == sent[True]
        assert [wire.to_client.get_nowait() for _ in range(wire.to_client.qsize())] == sent[False]

    asyncio.run(play())


async def test_a_stop_holds_until_the_turn_ends_and_a_write_is_not_repeated_in_the_next(guard):
    wire = Wire(guard, lambda arguments: said("the same"))
    assert not await wire.refusal("pay", to="ann")
    for _ in range(15):
        await wire.call("read", path="a")
    assert await wire.refusal("read", path="b")
    wire.relay._end_turn()
    assert not await wire.refusal("read", path="b")
    assert await wire.refusal("pay", to="ann")


async def test_a_healthy_batch_gets_its_results_unchanged(guard):
    wire = Wire(guard, lambda arguments: said(f"Invoice {arguments['id']} is paid.", _meta={"a": 1}))
    for number in range(40):
        reply = await wire.call("read", id=f"INV-{number}")
        assert reply == {"jsonrpc": "2.0", "id": number, **wire.answer({"id": f"INV-{number}"})}


async def test_only_a_declared_error_lets_a_write_be_tried_again(guard):
    wire = Wire(guard, lambda arguments: {"error": {"code": arguments["code"], "message": "no"}})
    assert [(await wire.call("pay", code=-32602))["error"]["code"] for _ in range(2)] == [-32602, -32602]
    assert (await wire.call("pay", code=-32603))["error"]["code"] == -32603
    assert "may have taken effect" in await wire.refusal("pay", code=-32603)


async def test_a_failing_service_is_paused(guard):
    wire = Wire(guard, lambda arguments: said("503 Service Unavailable", isError=True))
    refusals = [await wire.refusal("balance", account=name) for name in ("ann", "bo", "cy", "di", "ed")]
    assert refusals[-1] and len(wire.to_server) == 3


async def test_a_cancelled_write_is_unknown_and_one_that_only_waited_never_runs(guard):
    wire = Wire(guard, lambda arguments: None, wait=600)
    for name in ("pay", "close"):
        id = await wire.start(name, to="ann")
        call = wire.relay._calls[id]
        await wire.relay.from_client({"method": CANCELLED, "params": {"requestId": id}})
        await asyncio.wait([call])
    assert "may have taken effect" in await wire.refusal("pay", to="ann")
    assert [each["method"] for each in wire.to_server] == ["tools/call", CANCELLED, CANCELLED]


async def test_a_call_that_times_out_is_cancelled_and_answered_once(guard):
    wire = Wire(guard, lambda arguments: None)
    assert "timed out" in str(await wire.call("export"))
    assert wire.to_server[-1]["method"] == CANCELLED
    await wire.relay.from_server({"id": 0, **said("late")})
    assert wire.to_client.empty()


async def test_no_malformed_call_gets_past_the_guard(guard):
    wire = Wire(guard, said)
    await wire.relay.from_client({"method": "tools/call", "params": {"name": "close"}})
    assert (await wire.call(["close"]))["error"]["code"] == -32602
    assert wire.to_server == []
