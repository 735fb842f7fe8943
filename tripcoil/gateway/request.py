"""A request to a model. Its transcript is split but not decoded, so only the items that are new cost anything."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from tripcoil.gateway.apis import Api
from tripcoil.gateway.apis.base import Call, Json, Message, Result, decode, obj, objs, repaired, string

BYTES_PER_TOKEN = 4
MAX_READ = 256  # items that are read from the end of a transcript
_IN_PATH = re.compile(r"(?<=/models/)[^/]+(?=:\w+$)|(?<=/deployments/)[^/]+")
_REMINDER = re.compile(r"\s*<system-reminder>.*?(?:</system-reminder>|$)", re.DOTALL)
_BASE64 = re.compile(rb'(?:;base64,|"(?:data|signature|thoughtSignature|encrypted_content)": ?")[\w+/=-]{200,}')
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls", "toolConfig", "tool_config")

Item = Raw | Json


class _Fields(Struct):
    model: Any = None
    stream: Any = None
    messages: list[Raw] | None = None
    input: list[Raw] | str | None = None
    contents: list[Raw] | Json | None = None
    tools: Raw = Raw(b"[]")
    functions: Raw = Raw(b"[]")
    tool_choice: Any = None
    toolConfig: Any = None
    previous_response_id: Any = None
    conversation: Any = None
    store: Any = None
    user: Any = None


FIELDS = _Fields.__struct_fields__
_read_fields = msgspec.json.Decoder(_Fields).decode
_read_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Round(Struct):
    """One reply of the model's, and what the client sent after it."""

    start: int
    text: str
    calls: list[Call]
    results: list[Result]
    said: str  # in the user's role


class ModelRequest:
    def __init__(self, api: type[Api], path: str, body: bytes) -> None:
        self.api, self.path, self.body = api, path, body
        try:
            fields = _read_fields(body)
        except (ValueError, RecursionError):
            try:
                fields = _read_fields(body := repaired(body))
            except (ValueError, RecursionError):  # the provider will say what is wrong with it
                fields = _Fields()
        self._json, self._fields = body, fields
        items = getattr(fields, api.ITEMS) or []
        if not isinstance(items, list):
            items = [Raw(msgspec.json.encode(api.item("user", items) if isinstance(items, str) else items))]
        self.items: list[Raw] = items
        self._messages: dict[int, Message] = {}
        self._rounds: list[Round] = []
        self.end = len(items)  # before the start of an answer, which the client may have written for the model
        while self.end > max(len(items) - MAX_READ, 1) and self.message(self.end - 1).role == "model":
            self.end -= 1

        in_path = _IN_PATH.search(path)
        self.model = string(fields.model) or (in_path[0] if in_path else "")
        self.is_stream = fields.stream is True or ":stream" in path
        self.user = string(fields.user)
        self.conversation = string(fields.conversation) or string(obj(fields.conversation).get("id"))
        self.follows = string(fields.previous_response_id) or self.conversation  # what the provider has stored
        self.is_stored = api.ITEMS == "input" and fields.store is not False

    def message(self, at: int) -> Message:
        if (message := self._messages.get(at)) is None:
            message = self._messages[at] = self.api.message(obj(decode(self.items[at])))
        return message

    def mark(self, at: int) -> int:
        """Identifies an item by what it says, since clients move cache markers from one item to the next."""
        message = self.message(at)
        results = [(result.id, result.value) for result in message.results]
        return xxh3_64_intdigest(msgspec.json.encode((self.follows, message.text, results)))

    def history(self, end: int) -> tuple[int, int]:
        """Hashes of the first item, which may tell the time, and of the others up to `end`."""
        first = xxh3_64_intdigest(b"".join([self.follows.encode(), *self.items[:1]]))
        return first, xxh3_64_intdigest(b"".join(self.items[1:end]))

    @property
    def stem(self) -> tuple[int, int]:
        """What stays the same if the client adds to the last item, instead of adding an item."""
        return self.end, xxh3_64_intdigest(self.items[self.end - 2]) if self.end > 1 else 0

    @property
    def last_text(self) -> str:
        return self.message(self.end - 1).text if self.end else ""

    def round(self, back: int = 0) -> Round | None:
        """The latest round is 0. The earliest has no reply, and holds the prompt."""
        while len(self._rounds) <= back:
            end = at = self._rounds[-1].start if self._rounds else self.end
            if self._rounds and (not end or self.end - end >= MAX_READ):
                return None
            while at and end - at < MAX_READ and self.message(at - 1).role != "model":
                at -= 1
            sent = [self.message(each) for each in range(at, end)]
            after = at
            while at and after - at < MAX_READ and self.message(at - 1).role == "model":
                at -= 1
            reply = [self.message(each) for each in range(at, after)]
            said = "\n".join(without_reminders(each.text) for each in sent if each.role == "user" and each.text)
            calls, results = [call for m in reply for call in m.calls], [each for m in sent for each in m.results]
            self._rounds.append(Round(at, "".join(each.text for each in reply), calls, results, said.strip()))
        return self._rounds[back]

    @cached_property
    def latest(self) -> Round:
        return self.round() or Round(0, "", [], [], "")

    @property
    def is_opening(self) -> bool:
        return not (self.latest.start or self.latest.results or self.latest.calls or self.follows)

    @cached_property
    def tools(self) -> int:
        """A hash of the tools on offer, or 0 for none."""
        offered = max(self._fields.tools, self._fields.functions, key=len)
        return xxh3_64_intdigest(offered) if len(offered) > len(b"null") else 0

    @property
    def forces_a_call(self) -> bool:
        choice = self._fields.tool_choice
        mode = obj(obj(self._fields.toolConfig).get("functionCallingConfig")).get("mode")
        return mode == "ANY" or (obj(choice).get("type") or choice) not in (None, "auto", "none", "allowed_tools")

    def tokens_since(self, size: int) -> int:
        """An estimate of what it adds to an earlier request of `size` bytes, or to none. Below 0 if it is shorter."""
        new = b"".join(self.items[self.latest.start :]) if size else self.body
        encoded = sum(found.end() - found.start() for found in _BASE64.finditer(new))
        return (len(self.body) - size - encoded) // BYTES_PER_TOKEN

    def changed(
        self, items: list[Item] | None, follows: str, model: str, offers: Callable[[str], bool] | None
    ) -> tuple[str, bytes]:
        """The path and the body to send. All that is not changed keeps its bytes."""
        if not self.items or (items is None and follows == self.follows and model == self.model and not offers):
            return self.path, self.body
        fields: Json = _read_object(self._json)
        if items is not None:
            fields[self.api.ITEMS] = items
        if follows != self.follows:
            fields["previous_response_id"] = follows or None
        if model != self.model and "model" in fields:
            fields["model"] = model
        if offers and "tools" in fields:
            fields["tools"] = self.api.offered(objs(decode(fields["tools"])), offers)
            fields = {key: value for key, value in fields.items() if fields["tools"] or key not in _TOOL_FIELDS}
        path = self.path if self._fields.model or not self.model else _IN_PATH.sub(lambda _: model, self.path)
        return path, msgspec.json.encode(fields)


def without_reminders(text: str) -> str:
    """Claude Code adds notes of its own, such as the tokens that are left, to prompts and results."""
    return _REMINDER.sub("", text) if "<system-reminder>" in text else text
