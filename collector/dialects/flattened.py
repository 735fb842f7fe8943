"""Messages sent as one attribute per field, such as `llm.input_messages.3.message.role`."""

from functools import lru_cache, partial

from msgspec import Struct

from tripcoil.collector.dialects.messages import Message, ToolRequest, ToolResult, Transcript, message
from tripcoil.collector.dialects.values import Lookup, decoded, name, text
from tripcoil.collector.records import Attributes

_MOST = 4096  # messages, and tool calls of one
_MOST_PARTS = 4


class Fields(Struct, frozen=True):
    """The names of a message's fields. `{}` stands for the position of a tool call or a part."""

    role: str
    content: str
    result_id: str
    request: str  # the prefix of `id` and of the next two
    request_name: str
    request_arguments: str
    part_text: str = ""


class _Keys(Struct, gc=False):
    """The attributes of the message at one position."""

    role: str
    content: str
    result_id: str
    parts: list[str]


class Flattened:
    """One list of messages, whose attributes start with `stem` and a position."""

    def __init__(self, stem: str, fields: Fields) -> None:
        self._stem, self._fields = stem, fields
        # Building a key costs more than looking it up.
        self._keys = lru_cache(_MOST)(self._build_keys)
        self._request_keys = lru_cache(_MOST)(self._build_request_keys)

    def transcript(self, attributes: Attributes) -> Transcript | None:
        positions = self._positions(attributes)
        return Transcript(positions, partial(self._message, attributes.get)) if positions else None

    def answer(self, attributes: Attributes) -> Message | None:
        if not (positions := self._positions(attributes)):
            return None
        whole = Message("assistant")
        for position in positions:
            each = self._message(attributes.get, position)
            whole.text += each.text
            whole.requests += each.requests
        return whole

    def partial_transcript(self, attributes: Attributes) -> Transcript | None:
        """The messages of a span that lost its oldest attributes."""
        head, tail = f"{self._stem}.", f".{self._fields.role}"
        places = [key[len(head) : -len(tail)] for key in attributes if key.endswith(tail) and key.startswith(head)]
        positions = sorted(int(place) for place in places if place.isdecimal() and len(place) < 10)
        return Transcript(positions, partial(self._message, attributes.get)) if positions else None

    def _positions(self, attributes: Attributes) -> range:
        keys = self._keys
        if keys(0).role in attributes:
            first = 0
        elif keys(1).role in attributes:  # 0 is kept for instructions, which may be absent
            first = 1
        else:
            return range(0)
        last, step = first, 1
        while step:  # a binary search costs less than listing a hundred keys
            if last + step < _MOST and keys(last + step).role in attributes:
                last, step = last + step, step * 2
            else:
                step //= 2
        return range(first, last + 1)

    def _message(self, get: Lookup, position: int) -> Message:
        keys = self._keys(position)
        content = get(keys.content)
        if content is None and keys.parts:
            content = "".join(map(text, map(get, keys.parts)))
        if result_id := get(keys.result_id):
            return Message("tool", "", [], [ToolResult(name(result_id), content)])
        blocks = decoded(content)
        found = message({"role": get(keys.role), "content": blocks if blocks == "" or _are_blocks(blocks) else content})
        for number in range(0 if found.requests else _MOST):
            call_id, tool, arguments = self._request_keys(position, number)
            if (called := get(tool)) is None:
                break
            found.requests.append(ToolRequest(name(get(call_id)), name(called), get(arguments)))
        return found

    def _build_keys(self, position: int) -> _Keys:
        fields, prefix = self._fields, f"{self._stem}.{position}."
        parts = [prefix + fields.part_text.format(part) for part in range(_MOST_PARTS) if fields.part_text]
        return _Keys(prefix + fields.role, prefix + fields.content, prefix + fields.result_id, parts)

    def _build_request_keys(self, position: int, number: int) -> tuple[str, str, str]:
        fields = self._fields
        prefix = f"{self._stem}.{position}.{fields.request.format(number)}"
        return prefix + "id", prefix + fields.request_name, prefix + fields.request_arguments


def _are_blocks(content: object) -> bool:
    return type(content) is list and all(type(block) is dict and "type" in block for block in content)
