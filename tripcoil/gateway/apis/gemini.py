"""Google's generateContent. Its requests may spell a field in camel or in snake case."""

from collections.abc import Callable
from typing import Literal

from tripcoil.gateway.apis.base import Api, Call, Json, Message, Result, obj, objs, string, text_of

_STATUSES = {400: "FAILED_PRECONDITION", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 502: "UNAVAILABLE"}


class Gemini(Api):
    ITEMS = "contents"

    def begin(self) -> None:
        super().begin()
        self._parts: list[Json] = []

    @staticmethod
    def message(item: Json) -> Message:
        parts = _parts(item)
        if item.get("role") == "model":
            return Message("model", text_of(parts), [_call(part) for part in parts if _function(part, "Call")])
        results = [_result(result) for part in parts if (result := _function(part, "Response"))]
        return Message("user", text_of(parts), results=results)

    @staticmethod
    def item(role: Literal["user", "model"], text: str) -> Json:
        return {"role": role, "parts": [{"text": text}]}

    @staticmethod
    def answers(calls: list[Call], following: Json | None) -> list[Json]:
        """In the order of the calls, which may have no ids."""
        parts = _parts(following or {})
        for at, call in enumerate(calls):
            if call.answer is not None:
                result = {"name": call.name, "response": {"output": call.answer}} | ({"id": call.id} if call.id else {})
                parts.insert(at, {"functionResponse": result})
        return [{"role": "user", "parts": parts}]

    @staticmethod
    def offered(tools: list[Json], offers: Callable[[str], bool]) -> list[Json]:
        for tool in tools:
            for key in {"functionDeclarations", "function_declarations"} & tool.keys():
                if kept := Api.offered(objs(tool.pop(key)), offers):
                    tool[key] = kept
        return [tool for tool in tools if tool]

    def feed(self, event: Json) -> None:
        self.head, self.id = event, string(event.get("responseId")) or self.id
        self.usage = obj(event.get("usageMetadata")) or self.usage
        self.failed = self.failed or "error" in event
        for candidate in objs(event.get("candidates")):
            self.finish = string(candidate.get("finishReason")) or self.finish
            for part in _parts(obj(candidate.get("content"))):
                if _function(part, "Call"):
                    self.calls.append(_call(part))
                elif candidate.get("index"):
                    continue
                else:
                    self.shown.append(part)
                    self._add_text(self.thought if part.get("thought") else self.text, part.get("text"))
                self._parts.append(part)

    def load(self, body: Json) -> None:
        self.feed(body)

    def items(self) -> list[Json]:
        parts = [part for part in self._parts if part != {"text": ""}]
        return [{"role": "model", "parts": parts}] if parts else []

    def relayed(self, event: Json) -> list[Json]:
        if "error" in event:
            return [event]
        first = [each for each in objs(event.get("candidates")) if not each.get("index")]
        parts = [part for each in first for part in _parts(obj(each.get("content"))) if not _function(part, "Call")]
        return [self._chunk(parts)] if parts else []

    def show(self, call: Call) -> list[Json]:
        part, signature = call.part, self.calls[0].part.get("thoughtSignature")
        if signature and call is next(each for each in self.calls if each.answer is None):
            part = {"thoughtSignature": signature} | part  # only a reply's first call has one, and must
        self.shown.append(part)
        return [self._chunk([part])]

    def say(self, text: str) -> list[Json]:
        self.finish = ""
        self.shown.append(part := {"text": f"\n\n{text}" if self.text else text})
        return [self._chunk([part])]

    def close(self) -> list[Json | str]:
        return [self._last([{"text": ""}])]

    def body(self) -> Json:
        return self._last(self.shown)

    def _chunk(self, parts: list[Json], **fields: str) -> Json:
        head = {"modelVersion": self.head.get("modelVersion") or self.model} | (
            {"responseId": self.id} if self.id else {}
        )
        return {"candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, **fields}], **head}

    def _last(self, parts: list[Json]) -> Json:
        usage = self.usage or dict.fromkeys(["promptTokenCount", "candidatesTokenCount", "totalTokenCount"], 0)
        return self._chunk(parts, finishReason=self.finish or "STOP") | {"usageMetadata": usage}

    @staticmethod
    def error(status: int, kind: str, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNKNOWN")}}


def _parts(content: Json) -> list[Json]:
    return [parts] if type(parts := content.get("parts")) is dict else objs(parts)


def _function(part: Json, what: str) -> Json:
    return obj(part.get(f"function{what}") or part.get(f"function_{what.lower()}"))


def _call(part: Json) -> Call:
    call = _function(part, "Call")
    return Call(string(call.get("id")), string(call.get("name")), call.get("args") or {}, part)


def _result(result: Json) -> Result:
    """Clients put what a function returned under `output` or `result`, and what it raised under `error`."""
    response = obj(result.get("response"))
    is_wrapped = len(response) == 1 and response.keys() <= {"output", "result", "error"}
    value = next(iter(response.values())) if is_wrapped else response
    return Result(string(result.get("id")), value, bool(response.get("error")))
