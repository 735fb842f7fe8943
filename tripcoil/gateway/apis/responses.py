"""OpenAI's Responses."""

import os
import time
from typing import Any

from tripcoil.gateway.apis.base import (
    Api,
    Call,
    Json,
    Message,
    Result,
    arguments_of,
    obj,
    objs,
    result_of,
    string,
    text_of,
)

_ENDS = ("response.completed", "response.incomplete", "response.failed", "error")
_THOUGHTS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_INPUTS = ("arguments", "input", "action", "actions", "operation")


class Responses(Api):
    ITEMS = "input"

    def __init__(self, model: str) -> None:
        self._start: Json | None = None  # the event that began the answer
        self._sequence = 0
        super().__init__(model)

    def begin(self) -> None:
        super().begin()
        self._is_first_reply = self._start is None
        self._items: dict[Any, Json] = {}
        self._places: dict[Any, int] = {}  # in `shown`, of the items that are no calls
        self._unfinished: dict[Any, int] = {}  # of those, with where in `text` each began

    @staticmethod
    def message(item: Json) -> Message:
        kind, role = string(item.get("type")), item.get("role")
        if _is_call(item):
            return Message("model", calls=[_call(item)])
        if kind.endswith("_output") and "call_id" in item:
            result = Result(string(item["call_id"]), result_of(item.get("output")), item.get("status") == "failed")
            return Message("user", results=[result])
        if role == "assistant" or kind in ("reasoning", "item_reference") or kind.endswith("_call"):
            return Message("model", text_of(item.get("content")) if role else "")
        return Message("user" if role == "user" else "system", text_of(item.get("content")))

    @staticmethod
    def answers(calls: list[Call], following: Json | None) -> list[Json]:
        own = [_output(call) for call in calls if call.answer is not None]
        return [*own, following] if following else own

    def feed(self, event: Json) -> None:
        kind, index = event.get("type"), str(event.get("output_index"))
        if type(number := event.get("sequence_number")) is int and self._is_first_reply:
            self._sequence = number + 1
        if kind == "response.output_text.delta":
            self._add_text(self.text, event.get("delta"))
        elif kind in _THOUGHTS:
            self._add_text(self.thought, event.get("delta"))
        elif kind == "response.output_item.added":
            self._begin_item(index, obj(event.get("item")))
        elif kind == "response.output_item.done":
            self._end_item(index, obj(event.get("item")))
        elif kind == "error":
            self.done = self.failed = True
        elif kind in _ENDS:
            self.load(obj(event.get("response")))
        elif "response" in event:
            self._start = self._start or event
            self.head = obj(event["response"])
            self.id = string(self.head.get("id"))

    def _begin_item(self, index: str, item: Json) -> None:
        self._items[index] = item = dict(item)
        if _is_call(item) or item.get("type") == "function_call":
            self.open[index] = item
        else:
            self._places[index], self._unfinished[index] = len(self.shown), len(self.text)
            self.shown.append(item)

    def _end_item(self, index: str, item: Json) -> None:
        if index not in self._items or not (index in self.open or index in self._unfinished):
            self._begin_item(index := f"{index} {len(self._items)}" if index in self._items else index, item)
        self._items[index].update(item)
        if index in self.open:
            self.calls.append(_call(self.open.pop(index)))
        elif self._unfinished.pop(index) == len(self.text) and item.get("type") == "message":
            self._add_text(self.text, text_of(item.get("content")))

    def load(self, body: Json) -> None:
        """A stream's last event repeats its items, though some servers give them only there."""
        self.head, self.id, self.usage = body, string(body.get("id")), obj(body.get("usage"))
        self.finish, self.done = string(body.get("status")), True
        self.failed = self.finish == "failed"
        whole, is_streamed = {call.id for call in self.calls}, bool(self._items)
        for index, item in enumerate(objs(body.get("output"))):
            if not is_streamed or (_is_call(item) and item["call_id"] not in whole):
                self._end_item(str(index), item)

    def items(self) -> list[Json]:
        items = [item for index, item in self._items.items() if index not in self.open]
        items = [item for item in items if not _is_call(item) or item["type"] != "computer_call"]
        if self.done and self.head.get("store") is not False:
            return items
        # The provider has not kept these, so it must not look up their ids.
        return [
            item if item.get("type") == "reasoning" else {key: value for key, value in item.items() if key != "id"}
            for item in items
            if item.get("type") != "reasoning" or item.get("encrypted_content")
        ]

    def relayed(self, event: Json) -> list[Json]:
        if "output_index" in event:
            place = self._places.get(str(event["output_index"]))
            return [] if place is None else [self._numbered(event | {"output_index": place})]
        if self.failed and event.get("type") in _ENDS:
            return [event | {"response": self.head | self._identity()} if "response" in event else event]
        return [event] if event is self._start else []

    def show(self, call: Call) -> list[Json]:
        item, place = call.part, {"output_index": len(self.shown)}
        self.shown.append(item)
        if item["type"] != "function_call":
            return self._events(place, ("output_item.added", {"item": item}), ("output_item.done", {"item": item}))
        about, arguments = {"item_id": item.get("id")}, item.get("arguments")
        return self._events(
            place,
            ("output_item.added", {"item": item | {"arguments": "", "status": "in_progress"}}),
            ("function_call_arguments.delta", about | {"delta": arguments}),
            ("function_call_arguments.done", about | {"arguments": arguments, "name": call.name}),
            ("output_item.done", {"item": item}),
        )

    def say(self, text: str) -> list[Json]:
        self.finish, text = "", f"\n\n{text}" if self.text else text
        begun: Json = {"response": self.body() | {"status": "in_progress", "output": [], "usage": None}}
        events = [] if self._start else self._events({}, ("created", begun), ("in_progress", begun))
        for index, first in self._unfinished.items():
            if (cut := self._items[index]).get("type") == "message":
                cut |= {"status": "completed", "content": [_text_part("".join(self.text[first:]))]}
            events += self._events({"output_index": self._places[index]}, ("output_item.done", {"item": cut}))
        part, id = _text_part(text), f"msg_{os.urandom(24).hex()}"
        item = {"id": id, "type": "message", "role": "assistant", "status": "completed", "content": [part]}
        about: Json = {"item_id": id, "content_index": 0}
        self.shown.append(item)
        return events + self._events(
            {"output_index": len(self.shown) - 1},
            ("output_item.added", {"item": item | {"status": "in_progress", "content": []}}),
            ("content_part.added", about | {"part": _text_part("")}),
            ("output_text.delta", about | {"delta": text, "logprobs": []}),
            ("output_text.done", about | {"text": text, "logprobs": []}),
            ("content_part.done", about | {"part": part}),
            ("output_item.done", {"item": item}),
        )

    def close(self) -> list[Json | str]:
        whole = self.body()
        return [*self._events({}, (whole["status"], {"response": whole}))]

    def body(self) -> Json:
        self.id = self.id or f"resp_{os.urandom(24).hex()}"
        head = {"id": self.id, "object": "response", "created_at": int(time.time()), "model": self.model}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        usage = self.usage or {
            **dict.fromkeys(["input_tokens", "output_tokens", "total_tokens"], 0),
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        status = "incomplete" if self.finish == "incomplete" else "completed"
        return head | self.head | self._identity() | {"status": status, "output": self.shown, "usage": usage}

    def _identity(self) -> Json:
        """A stream stays the response that it began as, or OpenAI's SDK refuses it."""
        begun = obj(obj(self._start).get("response"))
        return {key: begun[key] for key in ("id", "created_at") if key in begun}

    def _events(self, place: Json, *events: tuple[str, Json]) -> list[Json]:
        return [self._numbered({"type": f"response.{kind}", **place, **fields}) for kind, fields in events]

    def _numbered(self, event: Json) -> Json:
        self._sequence += 1
        return event | {"sequence_number": self._sequence - 1}


def _is_call(item: Json) -> bool:
    """Whether the agent is to run it. The provider's own tools have no `call_id`."""
    return string(item.get("type")).endswith("_call") and bool(string(item.get("call_id")))


def _call(item: Json) -> Call:
    name = string(item.get("name")) or string(item.get("type")).removesuffix("_call")
    arguments = next((item[key] for key in _INPUTS if key in item), None)
    return Call(string(item.get("call_id")), name, arguments_of(arguments), item)


def _output(call: Call) -> Json:
    kind = call.part.get("type")
    output = {"type": f"{kind}_output", "call_id": call.id, "output": call.answer}
    match kind:
        case "computer_call":  # whose only result is a screenshot, so the call is left out
            return Api.item("user", call.answer or "")
        case "shell_call":
            return output | {
                "output": [{"stdout": "", "stderr": call.answer, "outcome": {"type": "exit", "exit_code": 1}}]
            }
        case "apply_patch_call":
            return output | {"status": "failed"}
    return output


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
