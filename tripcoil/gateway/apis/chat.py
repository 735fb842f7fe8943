"""OpenAI's Chat Completions."""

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

_CALLS = ("tool_calls", "function_call")  # the second is the older form, with one call and no id
_INPUTS = {"function": "arguments", "custom": "input"}


class ChatCompletions(Api):
    ITEMS = "messages"

    def __init__(self, model: str) -> None:
        self._answer_id, self._said = "", ""
        super().__init__(model)

    def begin(self) -> None:
        super().begin()
        self._latest: dict[tuple[str, str], int] = {}  # the number of the call at each choice and index
        self._ids: list[Any] = []
        self._pieces: dict[int, list[str]] = {}
        self._details: list[Json] = []
        self._braces = 0  # that are open; with none, the arguments may be whole

    @staticmethod
    def message(item: Json) -> Message:
        role, content = item.get("role"), item.get("content")
        if role in ("tool", "function"):
            return Message("user", results=[Result(string(item.get("tool_call_id")), result_of(content))])
        if role == "assistant":
            return Message("model", text_of(content), [_call(part) for part in _parts(item)])
        return Message("user" if role == "user" else "system", text_of(content))

    @staticmethod
    def answers(calls: list[Call], following: Json | None) -> list[Json]:
        own = [
            {"role": "function", "name": call.name, "content": call.answer}
            if "legacy" in call.part
            else {"role": "tool", "tool_call_id": call.id, "content": call.answer}
            for call in calls
            if call.answer is not None
        ]
        return [*own, following] if following else own

    def feed(self, event: Json) -> None:
        if "choices" in event:
            self.head, self.id = event, string(event.get("id")) or self.id
            self._answer_id = self._answer_id or self.id
        self.usage = obj(event.get("usage")) or self.usage
        self.failed = self.failed or bool(event.get("error"))
        for choice in objs(event.get("choices")):
            delta, number = obj(choice.get("delta") or choice.get("message")), choice.get("index") or 0
            if not number:
                self._add_text(self.text, text_of(delta.get("content")))
                self._add_text(self.thought, delta.get("reasoning_content") or delta.get("reasoning"))
                self._details += objs(delta.get("reasoning_details"))
            for part in _parts(delta):
                self._add_part((str(number), str(part.get("index"))), part)
            if choice.get("finish_reason"):
                self.finish = string(choice["finish_reason"])
                self._complete(only_valid=len({choice for choice, _ in self._latest}) > 1)

    def _add_part(self, place: tuple[str, str], part: Json) -> None:
        """Some servers give every call the same index, or none."""
        kind, number = _kind(part), self._latest.get(place)
        named = obj(part.get(kind)).get("name")
        if number is None or (named and ("index" not in part or part.get("id") not in (None, "", self._ids[number]))):
            self._complete(only_valid=True)
            number = self._latest[place] = len(self._ids)
            self._ids.append(part.get("id"))
            self.open[number], self._pieces[number] = {kind: {}}, []
        if (whole := self.open.get(number)) is not None:
            fields = obj(part.get(kind))
            self._pieces[number].append(piece := string(fields.get(_INPUTS[kind])))
            whole |= {key: value for key, value in part.items() if value and key not in ("index", kind)}
            whole.setdefault(kind, {}).update({key: value for key, value in fields.items() if value})
            self._braces += piece.count("{") - piece.count("}")
            if "}" in piece and not self._braces and kind == "function" and "name" in whole[kind]:
                self._complete(only_valid=True)

    def _complete(self, only_valid: bool) -> None:
        """Calls may be interleaved, so before the end one is whole only if its arguments are."""
        for number, part in list(self.open.items()):
            kind = _kind(part)
            if type(part[kind].get(_INPUTS[kind], "")) is str:
                part[kind][_INPUTS[kind]] = "".join(self._pieces[number])
            call = _call(part)
            if only_valid and not (type(call.arguments) is dict and any(self._pieces[number])):
                return
            self.calls.append(call)
            del self.open[number], self._pieces[number]

    def end(self) -> None:
        self._complete(only_valid=False)

    def load(self, body: Json) -> None:
        self.feed(body)
        self.end()

    def items(self) -> list[Json]:
        item = _message("".join(self.text), [call.part for call in self.calls])
        if self._details:
            item["reasoning_details"] = self._details
        elif self.thought and self.calls:  # DeepSeek and Kimi want it back
            item["reasoning_content"] = "".join(self.thought)
        return [item] if self.text or self.calls else []

    def relayed(self, event: Json) -> list[Json]:
        if event.get("error"):
            return [event]
        deltas = (obj(each.get("delta")) for each in objs(event.get("choices")) if not each.get("index"))
        kept = ({key: value for key, value in delta.items() if value and key not in _CALLS} for delta in deltas)
        return [self._chunk(delta) for delta in kept if delta.keys() - {"role"}]

    def show(self, call: Call) -> list[Json]:
        index = [each for each in self.calls if each.answer is None].index(call)
        if "legacy" in call.part:
            return [self._chunk({"function_call": call.part["function"]})]
        return [self._chunk({"tool_calls": [{"index": index, **call.part}]})]

    def say(self, text: str) -> list[Json]:
        self._said, self.finish = f"\n\n{text}" if self.text else text, ""
        return [self._chunk({"content": self._said})]

    def close(self) -> list[Json | str]:
        usage = [self._chunk({}) | {"choices": [], "usage": self.usage}] if self.usage else []
        return [self._chunk({}, self._finish()), *usage, "[DONE]"]

    def body(self) -> Json:
        original = obj(next(iter(objs(self.head.get("choices"))), {}).get("message"))
        message = {key: value for key, value in original.items() if key not in _CALLS}
        message |= _message("".join(self.text) + self._said, [call.part for call in self.calls if call.answer is None])
        choice = {"index": 0, "message": message, "finish_reason": self._finish(), "logprobs": None}
        usage = self.usage or {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        return self.head | self._head("chat.completion") | {"choices": [choice], "usage": usage}

    def _finish(self) -> str:
        return self.finish if self.finish and (self.shows_calls or self.finish not in _CALLS) else "stop"

    def _head(self, kind: str) -> Json:
        self._answer_id = self._answer_id or f"chatcmpl-{os.urandom(12).hex()}"
        created, model = self.head.get("created") or int(time.time()), self.head.get("model") or self.model
        return {"id": self._answer_id, "object": kind, "created": created, "model": model}

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        delta = delta and delta | {"role": "assistant"}  # the chunk that had it may have been kept back
        return self._head("chat.completion.chunk") | {
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]
        }


def _parts(message: Json) -> list[Json]:
    if function := obj(message.get("function_call")):
        return [{"function": function, "legacy": True, "index": 0}]
    return objs(message.get("tool_calls"))


def _kind(part: Json) -> str:
    return "custom" if part.get("custom") else "function"


def _call(part: Json) -> Call:
    fields = obj(part.get(kind := _kind(part)))
    return Call(string(part.get("id")), string(fields.get("name")), arguments_of(fields.get(_INPUTS[kind], "")), part)


def _message(text: str, parts: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": text or None}
    if parts:
        message |= {"function_call": parts[0]["function"]} if "legacy" in parts[0] else {"tool_calls": parts}
    return message
