"""What passes unchanged, what is held back, and what is done with the less usual forms of each API."""

import gzip
import itertools
import json
import random
import socket
import threading

import pytest

from tests.frameworks.scripted_model import ScriptedModel, call
from tests.gateway.clients import EVERY_FORM, Agent, post
from tests.gateway.parts import BREAK, chunk, gateway, gateway_process, sse, upstream, write_policy
from tests.support.parts import eventually
from tests.support.servers import tripcoil
from tripcoil.detectors.command import MARKER
from tripcoil.gateway.apis import api_at
from tripcoil.gateway.framing import JsonArray, ServerSentEvents

CHAT = "/v1/chat/completions"
HELLO = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
STREAM = HELLO | {"stream": True}
TOOLS = {"fetch": lambda id: f"invoice {id}", "send": lambda to: "sent"}
RAMBLING = "I will now check the invoice once more to be sure. "


@pytest.fixture
def narrow(tmp_path):
    return write_policy(tmp_path, "workflows: {'*': {allowed_tools: [fetch]}}")


def tool_delta(index, arguments, name=None):
    opening = {"id": f"call_{index}", "type": "function"} if name else {}
    return chunk(tool_calls=[{"index": index, **opening, "function": {"name": name, "arguments": arguments}}])


def read_event(response):
    line, _ = response.readline(), response.readline()
    return json.loads(line.removeprefix(b"data: "))


@pytest.mark.parametrize(("api", "stream"), EVERY_FORM)
def test_healthy_traffic_keeps_every_byte(api, stream):
    def relay(request):
        with post(model.url.removesuffix("/v1") + request.path, request.raw) as response:
            request.extra = {"Content-Type": response.headers["Content-Type"], "x-ratelimit-remaining-tokens": "7"}
            replies.append(response.read())
        return (replies[-1][at : at + 61] for at in range(0, len(replies[-1]), 61))

    replies, script = [], [[call("fetch", id=1), call("fetch", id="é")]]
    with ScriptedModel(script) as model, upstream(relay) as seen, gateway(seen) as proxy:
        path, body = Agent("", api, stream, tools=TOOLS).hear("Gö.").request()
        sent, headers = json.dumps(body, indent=3).encode(), {"x-api-key": "k", "x-tripcoil-session": "s"}
        with post(proxy.url + path, sent, headers) as response:
            assert (response.read(), response.headers["x-ratelimit-remaining-tokens"]) == (replies[0], "7")
    (request,) = seen.requests
    assert (request.path, request.raw, request.headers["x-api-key"]) == (path, sent, "k")
    assert {*request.headers} == {"Host", "Accept-Encoding", "Content-Length", "Content-Type", "x-api-key"}


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/v1/models?after=a%2Fb", None, 200),
        ("POST", "/v1/messages/count_tokens", b"{}", 200),
        ("GET", "/v1/moved", None, 302),
        ("POST", CHAT, b"not JSON", 400),
        ("POST", CHAT, json.dumps(STREAM).encode(), 429),
    ],
)
def test_other_routes_and_errors_pass_through(method, path, body, status):
    def answer(request):
        request.status, request.extra = status, {"Retry-After": "3", "Location": "/v1/elsewhere"}
        return b"as it is"

    with upstream(answer) as seen, gateway(seen) as proxy, post(proxy.url + path, body, method=method) as response:
        assert (response.status, response.headers["Retry-After"], response.read()) == (status, "3", b"as it is")
    assert [(request.path, request.raw) for request in seen.requests] == [(path, body or b"")]


def test_text_is_not_held_back_and_a_tool_call_only_until_it_is_whole():
    gates = [threading.Event(), threading.Event()]

    def answer(request):
        yield from [chunk(content="Let me look."), tool_delta(0, '{"id"', "fetch")]
        gates[0].wait()
        yield from [tool_delta(0, ": 1}"), tool_delta(1, "{", "fetch")]
        gates[1].wait()
        yield from [tool_delta(1, "}"), chunk("tool_calls"), "[DONE]"]

    with upstream(answer) as seen, gateway(seen) as proxy, post(proxy.url + CHAT, STREAM) as response:
        assert read_event(response) == chunk(content="Let me look.")
        gates[0].set()
        assert [read_event(response), read_event(response)] == [tool_delta(0, '{"id"', "fetch"), tool_delta(0, ": 1}")]
        gates[1].set()
        assert response.read().endswith(b"[DONE]\n\n")


def test_a_client_that_hangs_up_ends_the_upstream_call_which_is_still_charged():
    def endless(request):
        yield chunk(content="Well")
        while True:
            yield b": ping\n\n"

    with upstream(endless) as seen, gateway(seen) as proxy:
        with post(proxy.url + CHAT, STREAM) as response:
            read_event(response)
        assert seen.requests[0].hung_up.wait(60)
        (step,) = eventually(proxy.models)
    assert step.estimated_calls and step.cost_usd and step.estimated_tokens < 100


def test_a_stream_that_breaks_is_not_made_to_look_whole():
    def answer(request):
        yield from [chunk(content="Sure."), tool_delta(0, '{"to"', "send"), BREAK]

    with upstream(answer) as seen, gateway(seen) as proxy, post(proxy.url + CHAT, STREAM) as response:
        with pytest.raises(Exception, match="IncompleteRead") as broken:
            response.read()
        assert b"send" not in broken.value.partial


def test_an_upstream_that_cannot_be_reached_is_a_502_and_costs_nothing():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = type("Upstream", (), {"url": f"http://127.0.0.1:{unused.getsockname()[1]}"})
        with gateway(nowhere) as proxy, post(proxy.url + CHAT, HELLO) as response:
            assert response.status == 502
    assert [step.cost_usd for step in proxy.models()] == [0]


def test_compressed_bodies_and_half_a_surrogate_pair_are_read(narrow):
    def answer(request):
        request.extra = {"Content-Encoding": "gzip"}
        asked = {"id": "call_1", "type": "function", "function": {"name": "send", "arguments": '{"to": "\\ud83d"}'}}
        message = {"content": "Done."} if len(seen.requests) > 1 else {"content": "\ud83d", "tool_calls": [asked]}
        return gzip.compress(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

    body = gzip.compress(json.dumps(HELLO | {"messages": [{"role": "user", "content": "cut \ud83d"}]}).encode())
    headers = {"Content-Encoding": "gzip", "Accept-Encoding": "br, gzip"}
    with upstream(answer) as seen, gateway(seen, narrow) as proxy, post(proxy.url + CHAT, body, headers) as response:
        assert json.load(response)["choices"][0]["message"] == {"content": "Done."}


def rambling(api):
    if api == "chat":
        return [chunk(role="assistant")], chunk(content=RAMBLING)
    if api == "gemini":
        return [], {"candidates": [{"content": {"role": "model", "parts": [{"text": RAMBLING}]}}]}
    if api == "messages":
        start = {"type": "message_start", "message": {"id": "msg_1", "usage": {"input_tokens": 9, "output_tokens": 1}}}
        block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        return [start, block], {"type": "content_block_delta", "index": 0, "delta": {"text": RAMBLING}}
    created = {"type": "response.created", "sequence_number": 0, "response": {"id": "resp_1"}}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    added = {"type": "response.output_item.added", "sequence_number": 1, "output_index": 0, "item": item}
    return [created, added], {"type": "response.output_text.delta", "output_index": 0, "delta": RAMBLING}


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
def test_a_reply_that_decays_into_repetition_is_cut_off_and_ends_in_good_form(api):
    def endless(request):
        opening, delta = rambling(api)
        yield from opening
        for number in range(2, 10**9):
            yield delta | {"sequence_number": number}

    with upstream(endless) as seen, gateway(seen) as proxy:
        text = Agent(proxy.url, api, stream=True).run("Check the invoice.")
        assert seen.requests[0].hung_up.wait(60)
    assert text.startswith(RAMBLING) and text.endswith("decayed into repetition.") and len(text) < 8000
    assert proxy.models()[0].estimated_tokens > 1000


@pytest.mark.parametrize("what", ["grid", "arguments", "shadow"])
def test_a_grid_and_a_tool_calls_arguments_are_not_cut_off_nor_anything_in_shadow_mode(tmp_path, what):
    pieces = {
        "grid": [chunk(content="0,0,0,0,0,0,0,0,0,0\n")] * 600,
        "arguments": [tool_delta(0, '{"id": "', "fetch"), *[tool_delta(0, RAMBLING)] * 300, tool_delta(0, '"}')],
        "shadow": [chunk(content=RAMBLING)] * 300,
    }[what] + [chunk("stop"), "[DONE]"]
    policy = write_policy(tmp_path, "mode: shadow") if what == "shadow" else None
    with upstream(lambda _: pieces) as seen, gateway(seen, policy) as proxy, post(proxy.url + CHAT, STREAM) as response:
        assert response.read() == b"".join(map(sse, pieces))


def test_thinking_goes_back_to_the_model_as_it_was_signed(narrow):
    def answer(request):
        number = len(seen.requests)
        name, arguments = ("send", {"to": "ann"}) if number == 1 else ("fetch", {"id": number})
        thought = {"type": "thinking", "thinking": "", "signature": ""}
        use = {"type": "tool_use", "id": f"toolu_01A{number}bCD2eF3g", "name": name, "input": {}}
        deltas = [{"thinking": f"Thought {number}."}, {"signature": f"signed-{number}"}]
        yield {"type": "message_start", "message": {"id": f"msg_{number}", "content": []}}
        for index, (block, pieces) in enumerate([(thought, deltas), (use, [{"partial_json": json.dumps(arguments)}])]):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": piece} for piece in pieces)
            yield {"type": "content_block_stop", "index": index}
        yield from [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}]

    with upstream(answer) as seen, gateway(seen, narrow) as proxy:
        agent = Agent(proxy.url, "messages", stream=True, tools=TOOLS).hear("Go.")
        agent.step()
        agent.items[0] = {"role": "user", "content": [{"type": "text", "text": "Go.", "cache_control": {}}]}
        agent.step()
    replies = [each["content"] for each in seen.requests[-1].json()["messages"] if each["role"] == "assistant"]
    assert [(thought["thinking"], thought["signature"], use["name"]) for thought, use in replies] == [
        ("Thought 1.", "signed-1", "send"),
        ("Thought 2.", "signed-2", "fetch"),
    ]


def test_gemini_streams_as_an_array_too_and_the_signature_stays_on_the_first_call(narrow):
    refused = {"functionCall": {"name": "send", "args": {"to": '"}'}}, "thoughtSignature": "signed"}
    allowed = {"functionCall": {"name": "fetch", "args": {"id": 1}}}

    def answer(request):
        request.extra = {"Content-Type": "application/json"}
        events = [{"candidates": [{"content": {"parts": parts}}]} for parts in ([{"text": "So"}], [refused, allowed])]
        text = json.dumps(events, indent=1).encode()
        return (text[at : at + 7] for at in range(0, len(text), 7))

    with upstream(answer) as seen, gateway(seen, narrow) as proxy:
        url, contents = f"{proxy.url}/v1beta/models/m:streamGenerateContent", [{"parts": [{"text": "Go."}]}]
        with post(url, {"contents": contents}) as response:
            parts = [part for event in json.load(response) for part in event["candidates"][0]["content"]["parts"]]
        assert parts == [{"text": "So"}, allowed | {"thoughtSignature": "signed"}, {"text": ""}]
        result = {"functionResponse": {"name": "fetch", "response": {"output": "ok"}}}
        post(url, {"contents": [*contents, {"role": "model", "parts": parts}, {"parts": [result]}]}).close()
    _, reply, results = seen.requests[1].json()["contents"]
    assert reply["parts"] == [{"text": "So"}, refused, allowed]
    assert [part["functionResponse"]["name"] for part in results["parts"]] == ["send", "fetch"]


class StoredResponses:
    """Keeps each response's transcript, as OpenAI does for `previous_response_id`."""

    def __init__(self, model):
        self.model, self.stored = model, {None: []}

    def __call__(self, request):
        body = request.json()
        body["input"] = self.stored[body.get("previous_response_id")] + body["input"]
        with post(f"{self.model.url}/responses", body) as response:
            request.status, request.extra = response.status, {"Content-Type": response.headers["Content-Type"]}
            raw = response.read()
        whole = json.loads(raw.split(b"data: ")[-1])
        whole = whole.get("response", whole)
        self.stored[whole["id"]] = body["input"] + whole["output"]
        return [raw]


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_that_the_provider_stores_stays_valid_through_blocks_and_a_stop(narrow, stream):
    def script(request):
        if "archive" in request.text:
            return "Found."
        return call("fetch", id=1) if request.results else [call("send", to="ann"), call("fetch", id=1)]

    with ScriptedModel(script) as model, upstream(StoredResponses(model)) as seen, gateway(seen, narrow) as proxy:
        agent, answers = Agent(proxy.url, "responses", stream, tools=TOOLS), []
        for prompt in "Go.", "Try the archive.":
            agent.hear(prompt)
            while not answers or answers[-1].calls or agent.items:
                answers.append(reply := agent.ask())
                agent.fields, agent.items, reply.items = {"previous_response_id": reply.id}, [], []
                agent.take(reply)
    assert [answers[-2].text[:18], answers[-1].text] == [f"{MARKER} Stopped", "Found."]
    assert (len(proxy.sessions()), len(proxy.tools())) == (1, len(agent.ran))
    assert len(model.requests[-1].results) == len(model.calls)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("framing", [ServerSentEvents, JsonArray])
def test_events_are_the_same_however_the_bytes_are_split(framing, seed):
    chance = random.Random(seed)
    values = [{"text": "".join(chance.choices('{}"\\\n\r ,é', k=9)), "in": {}} for _ in range(6)]
    end, encoded = chance.choice(["\n", "\r\n"]), [json.dumps(value, ensure_ascii=False) for value in values]
    as_events = "".join(f": note{end}data:{each}{end}{end}" for each in encoded)
    body = (as_events if framing is ServerSentEvents else f"[{f',{end}'.join(encoded)}]").encode()
    cuts, splitter = [0, *sorted(chance.sample(range(1, len(body)), 40)), len(body), len(body)], framing()
    events = [event for start, end in itertools.pairwise(cuts) for event in splitter.split(body[start:end])]
    assert (b"".join(raw for raw, _ in events), [data for _, data in events if data]) == (body, values)


def mutated(value, chance):
    if chance.random() < 0.06:
        return chance.choice([None, 1, True, "", "x", [], {}, [1], [{}], {"type": []}])
    if isinstance(value, dict):
        return {key: mutated(each, chance) for key, each in value.items() if chance.random() > 0.03}
    return [mutated(each, chance) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize(("api", "stream"), EVERY_FORM)
def test_requests_and_replies_of_any_shape_do_not_make_it_fail(narrow, caplog, api, stream):
    def answer(request):
        if not stream:
            return json.dumps(mutated(json.loads(reply), chance)).encode()
        events = (line.removeprefix(b"data: ") for line in reply.splitlines() if line.startswith(b"data: {"))
        return [b"data: %s\n\n" % json.dumps(mutated(json.loads(each), chance)).encode() for each in events]

    chance, calls = random.Random(7), [call("fetch", id=1), call("send", to="ann")]
    with ScriptedModel([calls, calls]) as model:
        (agent := Agent(model.url.removesuffix("/v1"), api, stream, tools=TOOLS).hear("Go.")).step()
        path, body = agent.request()
        reply = post(agent.url + path, body).read()
    with upstream(answer) as seen, gateway(seen, narrow) as proxy:
        for _ in range(25):
            with post(proxy.url + path, json.dumps(mutated(body, chance)).encode()) as response:
                assert response.status in (200, 400, 402), caplog.text
                response.read()
    assert "the gateway failed" not in caplog.text


@pytest.mark.parametrize(
    ("path", "api"),
    [
        ("/openai/deployments/mine/chat/completions", "ChatCompletions"),
        ("/v1/projects/p/locations/l/publishers/google/models/gemini-2.5-pro:streamGenerateContent", "Gemini"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/claude-sonnet-4-5:streamRawPredict", "Messages"),
        ("/v1/threads/thread_1/messages", None),
        ("/v1/responses/resp_1/cancel", None),
    ],
)
def test_the_api_is_known_by_the_end_of_the_path(path, api):
    assert getattr(api_at(path), "__name__", None) == api


def test_on_loopback_a_page_cannot_reach_it_under_another_name():
    with upstream(lambda _: {}) as seen, gateway(seen, token="secret") as proxy:
        statuses = [
            post(proxy.url + CHAT, HELLO, {"Host": "rebound.example:80"} | token).status
            for token in ({}, {"x-tripcoil-token": "secret"})
        ]
    assert (statuses, len(seen.requests)) == ([403, 200], 1)


def test_off_loopback_it_does_not_start_without_a_token():
    arguments = "gateway", "--upstream", "http://127.0.0.1:9", "--listen", "0.0.0.0:0"
    done = tripcoil(*arguments, env={"TRIPCOIL_AGENT_TOKEN": "", "TRIPCOIL_URL": ""})
    assert (done.returncode, "TRIPCOIL_AGENT_TOKEN" in done.stderr) == (2, True)


def test_off_loopback_each_request_needs_the_token(monkeypatch):
    monkeypatch.setattr("tripcoil.gateway.proxy._is_loopback", lambda host: False)
    with upstream(lambda _: {}) as seen, gateway(seen, token="secret") as proxy:
        given = (
            {},
            {"x-tripcoil-token": "wrong"},
            {"x-tripcoil-token": "secret"},
            {"Proxy-Authorization": "Bearer secret"},
        )
        assert [post(proxy.url + CHAT, HELLO, headers).status for headers in given] == [401, 401, 200, 200]
    assert "secret" not in "".join(str(request.headers) for request in seen.requests)


@pytest.mark.slow
def test_the_command_stops_a_loop_and_logs_no_key():
    with ScriptedModel(lambda _: call("fetch", id=1)) as model, gateway_process(model.url) as proxy:
        agent = Agent(proxy.url, headers={"Authorization": "Bearer sk-the-key"}, tools=TOOLS)
        assert agent.run("Go.").startswith(f"{MARKER} Stopped")
        with socket.create_connection(("127.0.0.1", int(proxy.url.rpartition(":")[2]))) as raw:
            raw.sendall(b"GET /?key=sk-the-key HTTP/1.1\r\nAuthorization sk-the-key\r\n\r\n")
            assert b" 400 " in raw.recv(100)
    assert (proxy.process.returncode, "stop in session" in proxy.log, "sk-the-key" in proxy.log) == (0, True, False)


def test_a_route_is_known_when_the_upstream_holds_the_start_of_its_path():
    with upstream(lambda _: {}) as seen, gateway(type("Upstream", (), {"url": f"{seen.url}/v1/"})) as proxy:
        assert post(f"{proxy.url}/messages", HELLO).status == 200
    assert ([request.path for request in seen.requests], len(proxy.models())) == (["/v1/messages"], 1)
