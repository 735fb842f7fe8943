"""Anthropic's Messages."""

import os
from collections import defaultdict
from typing import Any

from tripcoil.gateway.apis.base import (
    Api,
    Call,
    Json,
    Message,
    Result,
    arguments_of,
    as_text,
    obj,
    objs,
    result_of,
    string,
    text_of,
)

_DELTAS = ("text", "thinking", "signature", "partial_json")


class Messages(Api):
    ITEMS = "messages"
    REFUSED = 402  # after a 400, Claude Code tries the request again in other forms

    def __init__(self, model: str) -> None:
        self._start: Json | None = None  # the event that began the answer
        super().__init__(model)

    def begin(self) -> None:
        super().begin()
        self._blocks: dict[Any, Json] = {}
        self._places: dict[Any, int] = {}  # in `shown`, of the blocks that are no calls
        self._pieces: dict[Any, dict[str, list[str]]] = {}  # of the blocks that have not ended

    @staticmethod
    def message(item: Json) -> Message:
        content, role = item.get("content"), item.get("role")
        blocks = objs(content)
        if role == "assistant":
            return Message(
                "model", text_of(content), [_call(each) for each in blocks if each.get("type") == "tool_use"]
            )
        results = [
            Result(string(each.get("tool_use_id")), result_of(each.get("content", "")), each.get("is_error") is True)
            for each in blocks
            if each.get("type") == "tool_result"
        ]
        return Message("user" if role == "user" else "system", text_of(content), results=results)

    @staticmethod
    def answers(calls: list[Call], following: Json | None) -> list[Json]:
        own = [
            {"type": "tool_result", "tool_use_id": call.id, "content": call.answer}
            for call in calls
            if call.answer is not None
        ]
        rest = (following or {}).get("content")
        return [{"role": "user", "content": own + ([{"type": "text", "text": rest}] if string(rest) else objs(rest))}]

    def feed(self, event: Json) -> None:
        kind, index = event.get("type"), str(event.get("index"))
        if kind == "content_block_delta":
            delta = obj(event.get("delta"))
            self._add_text(self.text, delta.get("text"))
            self._add_text(self.thought, delta.get("thinking"))
            for field in _DELTAS if index in self._pieces else ():
                if field in delta:
                    self._pieces[index][field].append(string(delta[field]))
        elif kind == "content_block_start":
            self._begin_block(index, dict(obj(event.get("content_block"))))
        elif kind == "content_block_stop":
            self._end_block(index)
        elif kind == "message_start":
            self._start = self._start or event
            self._read_head(obj(event.get("message")))
        elif kind == "message_delta":
            self.usage = self.usage | {key: count for key, count in obj(event.get("usage")).items() if count}
            self.finish = string(obj(event.get("delta")).get("stop_reason"))
        elif kind in ("message_stop", "error"):
            self.done, self.failed = True, kind == "error"

    def _read_head(self, message: Json) -> None:
        self.head, self.id, self.usage = message, string(message.get("id")), obj(message.get("usage"))
        self.finish = string(message.get("stop_reason"))
        for index, block in enumerate(objs(message.get("content"))):
            self._begin_block(str(index), block)
            self._end_block(str(index))

    def _begin_block(self, index: str, block: Json) -> None:
        self._blocks[index], self._pieces[index] = block, defaultdict(list)
        self._add_text(self.text, block.get("text"))
        if block.get("type") == "tool_use":
            self.open[index] = block
        else:
            self._places[index] = len(self.shown)
            self.shown.append(block)

    def _end_block(self, index: str) -> None:
        for field, pieces in self._pieces.pop(index, {}).items():
            block, text = self._blocks[index], "".join(pieces)
            if field != "partial_json":
                block[field] = string(block.get(field)) + text
            elif text:
                block["input"] = arguments_of(text)
        if index in self.open:
            self.calls.append(_call(self.open.pop(index)))

    def end(self) -> None:
        for index in list(self.open):  # the reply ran out of tokens in mid-call
            self._end_block(index)

    def load(self, body: Json) -> None:
        self._read_head(body)

    def items(self) -> list[Json]:
        blocks = [_valid(block) for block in self._blocks.values() if self._can_be_sent(block)]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def _can_be_sent(self, block: Json) -> bool:
        """A thought that was cut off has no signature."""
        if block.get("type") == "tool_use":
            return any(call.part is block for call in self.calls)
        return all(block.get(field) != "" for field in ("text", "signature"))

    def relayed(self, event: Json) -> list[Json]:
        if "index" in event:
            place = self._places.get(str(event["index"]))
            return [] if place is None else [event | {"index": place}]
        return [event] if event is self._start or event.get("type") in ("ping", "error") else []

    def show(self, call: Call) -> list[Json]:
        return self._block(
            call.part, {"input": {}}, {"type": "input_json_delta", "partial_json": as_text(call.arguments)}
        )

    def say(self, text: str) -> list[Json]:
        events: list[Json] = [] if self._start else [{"type": "message_start", "message": self._message([], None)}]
        for index in [index for index in self._pieces if index in self._places]:
            events.append({"type": "content_block_stop", "index": self._places[index]})
            self._end_block(index)
        self.finish, text = "", f"\n\n{text}" if self.text else text
        return events + self._block({"type": "text", "text": text}, {"text": ""}, {"type": "text_delta", "text": text})

    def _block(self, block: Json, empty: Json, delta: Json) -> list[Json]:
        index = len(self.shown)
        self.shown.append(block)
        return [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]

    def close(self) -> list[Json | str]:
        whole = self.body()
        delta = {"stop_reason": whole["stop_reason"], "stop_sequence": whole["stop_sequence"]}
        return [{"type": "message_delta", "delta": delta, "usage": whole["usage"]}, {"type": "message_stop"}]

    def body(self) -> Json:
        is_kept = self.finish and (self.shows_calls or self.finish != "tool_use")
        return self._message(self.shown, self.finish if is_kept else "end_turn")

    def _message(self, content: list[Json], finish: str | None) -> Json:
        head = {"id": f"msg_{os.urandom(12).hex()}", "type": "message", "role": "assistant", "model": self.model}
        usage = {"input_tokens": 0, "output_tokens": 0} | self.usage
        return head | {"stop_sequence": None} | self.head | {"content": content, "stop_reason": finish, "usage": usage}

    @staticmethod
    def error(status: int, kind: str, message: str) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message}}


def _call(block: Json) -> Call:
    return Call(string(block.get("id")), string(block.get("name")), block.get("input"), block)


def _valid(block: Json) -> Json:
    return block | {"input": obj(block["input"])} if "input" in block else block
