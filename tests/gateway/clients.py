"""A small agent for each API. It puts streams together as strictly as the providers' own clients do."""

import http.client
import json
from dataclasses import dataclass, field
from urllib.parse import urlsplit

APIS = ["chat", "responses", "messages", "gemini"]
EVERY_FORM = [(api, stream) for api in APIS for stream in (False, True)]


class Refused(Exception):
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()
        super().__init__(self.status, self.body)


@dataclass
class Reply:
    text: str
    calls: list  # (id, name, arguments)
    items: list
    finish: str
    id: str = ""


def post(url, body, headers=None, method="POST"):
    """The response, unread."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    sent = {"Content-Type": "application/json", "Connection": "close", **(headers or {})}
    connection.request(method, url.partition(parts.netloc)[2], data, sent)
    return connection.getresponse()


@dataclass
class Agent:
    url: str
    api: str = "chat"
    stream: bool = False
    headers: dict = field(default_factory=dict)
    tools: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)
    items: list = field(default_factory=list)
    ran: list = field(default_factory=list)

    def run(self, prompt, most=60):
        """The final answer."""
        self.hear(prompt)
        for _ in range(most):
            if not (reply := self.step()).calls:
                return reply.text
        raise AssertionError("the run did not end")

    def hear(self, text):
        self.items.append(
            {"role": "user", **({"parts": [{"text": text}]} if self.api == "gemini" else {"content": text})}
        )
        return self

    def step(self):
        reply = self.ask()
        self.take(reply)
        return reply

    def take(self, reply):
        self.items += reply.items
        results = [(id, name, *self._call(name, arguments)) for id, name, arguments in reply.calls]
        self.items += _results(self.api, results) if results else []

    def _call(self, name, arguments):
        self.ran.append((name, arguments))
        try:
            result = self.tools[name](**arguments)
            return result if isinstance(result, str) else json.dumps(result), False
        except Exception as error:
            return f"{type(error).__name__}: {error}", True

    def request(self):
        """The path and the body."""
        names = [{"name": name} for name in self.tools]
        if self.api == "gemini":
            verb = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
            body = {"contents": self.items, "tools": [{"functionDeclarations": names}]}
            return f"/v1beta/models/gemini-2.5-flash:{verb}", body | self.fields
        path, body = {
            "chat": (
                "/v1/chat/completions",
                {"messages": self.items, "tools": [{"type": "function", "function": n} for n in names]},
            ),
            "responses": ("/v1/responses", {"input": self.items, "tools": [{"type": "function"} | n for n in names]}),
            "messages": (
                "/v1/messages",
                {"messages": self.items, "tools": names, "max_tokens": 999, "model": "claude-sonnet-4-5"},
            ),
        }[self.api]
        usage = {"stream_options": {"include_usage": True}} if self.stream and self.api == "chat" else {}
        return path, {"model": "gpt-4o-mini", "stream": self.stream} | body | usage | self.fields

    def ask(self):
        path, body = self.request()
        with post(self.url + path, body, {"Authorization": "Bearer key"} | self.headers) as response:
            if response.status != 200:
                raise Refused(response)
            raw = response.read().decode()
        if not self.stream:
            return _READ[self.api](json.loads(raw))
        data = [line.removeprefix("data: ") for line in raw.splitlines() if line.startswith("data: ")]
        assert self.api != "chat" or data[-1] == "[DONE]"
        data = [each for each in data if each != "[DONE]"]
        return _READ[self.api](_JOIN[self.api]([json.loads(each) for each in data]))


def _results(api, results):
    if api == "chat":
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, _, text, _ in results]
    if api == "responses":
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, _, text, _ in results]
    if api == "messages":
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
            for id, _, text, failed in results
        ]
        return [{"role": "user", "content": blocks}]
    parts = [
        {
            "functionResponse": {"name": name, "response": {"error" if failed else "output": text}}
            | ({"id": id} if id else {})
        }
        for id, name, text, failed in results
    ]
    return [{"role": "user", "parts": parts}]


def _read_chat(body):
    (choice,) = body["choices"]
    message = choice["message"]
    calls = [
        (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
        for c in message.get("tool_calls") or []
    ]
    assert (choice["finish_reason"] == "tool_calls") == bool(calls)
    return Reply(message.get("content") or "", calls, [message], choice["finish_reason"])


def _join_chat(events):
    message, finishes = {"role": "assistant", "content": None}, []
    assert len({event["id"] for event in events}) == 1
    for choice in (choice for event in events for choice in event["choices"]):
        assert not (finishes and any(choice["delta"].values()))
        finishes += filter(None, [choice.get("finish_reason")])
        if text := choice["delta"].get("content"):
            message["content"] = (message["content"] or "") + text
        for part in choice["delta"].get("tool_calls", []):
            calls, index = message.setdefault("tool_calls", []), part.pop("index")
            if index == len(calls):
                calls.append(part)
            else:
                calls[index]["function"]["arguments"] += part["function"]["arguments"]
    return {"choices": [{"message": message, "finish_reason": finishes[0]}]}


def _read_responses(body):
    items = body["output"]
    text = "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])
    calls = [(i["call_id"], i["name"], json.loads(i["arguments"])) for i in items if i["type"] == "function_call"]
    return Reply(text, calls, items, body["status"], body["id"])


def _join_responses(events):
    first, *middle, last = events
    assert (first["type"], last["type"]) == ("response.created", "response.completed")
    assert first["response"]["id"] == last["response"]["id"]
    numbers = [event["sequence_number"] for event in events]
    assert numbers == sorted(set(numbers))
    added = [event["output_index"] for event in middle if event["type"] == "response.output_item.added"]
    done = [event["item"] for event in middle if event["type"] == "response.output_item.done"]
    assert (added, done) == (list(range(len(done))), last["response"]["output"])
    assert not any(event["type"] in (first["type"], last["type"]) for event in middle)
    return last["response"]


def _read_messages(body):
    blocks = body["content"]
    calls = [(each["id"], each["name"], each["input"]) for each in blocks if each["type"] == "tool_use"]
    assert (body["stop_reason"] == "tool_use") == bool(calls)
    text = "".join(each.get("text", "") for each in blocks)
    return Reply(text, calls, [{"role": "assistant", "content": blocks}], body["stop_reason"])


def _join_messages(events):
    first, *middle, delta, last = [event for event in events if event["type"] != "ping"]
    assert [first["type"], delta["type"], last["type"]] == ["message_start", "message_delta", "message_stop"]
    blocks, is_open = [], False
    for event in middle:
        begins = event["type"] == "content_block_start"
        assert begins != is_open
        blocks += [event["content_block"]] if begins else []
        assert event["index"] == len(blocks) - 1
        is_open = event["type"] != "content_block_stop"
        for key, piece in event.get("delta", {}).items():
            if key != "type":
                blocks[-1][key] = blocks[-1].get(key, "") + piece
        if not is_open and "partial_json" in blocks[-1]:
            blocks[-1]["input"] = json.loads(blocks[-1].pop("partial_json"))
    assert not is_open
    return {"content": blocks, "stop_reason": delta["delta"]["stop_reason"]}


def _read_gemini(body):
    (candidate,) = body["candidates"]
    parts = candidate["content"]["parts"]
    calls = [(c.get("id", ""), c["name"], c["args"]) for part in parts if (c := part.get("functionCall"))]
    return Reply(
        "".join(part.get("text", "") for part in parts), calls, [candidate["content"]], candidate["finishReason"]
    )


def _join_gemini(events):
    *earlier, last = [event["candidates"][0] for event in events]
    assert not any("finishReason" in each for each in earlier)
    parts = [part for each in (*earlier, last) for part in each["content"]["parts"] if part != {"text": ""}]
    return {"candidates": [last | {"content": {"role": "model", "parts": parts}}]}


_READ = {"chat": _read_chat, "responses": _read_responses, "messages": _read_messages, "gemini": _read_gemini}
_JOIN = {"chat": _join_chat, "responses": _join_responses, "messages": _join_messages, "gemini": _join_gemini}
