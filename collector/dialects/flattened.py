"""Messages spelled as one attribute per field, such as `llm.input_messages.3.message.role`."""

from msgspec import Struct

from tripcoil.collector.dialects.messages import Message, ToolRequest, ToolResult, Transcript, message
from tripcoil.collector.dialects.values import decoded, name, text
from tripcoil.collector.records import Attributes

_MOST = 4096  # messages, and parts or tool calls of one


class Layout(Struct, frozen=True):
    """The names of a message's fields. `{}` stands for a position."""

    role: str
    content: str
    result_id: str
    request: str
    request_name: str
    request_arguments: str
    part_text: str = ""

    def read(self, attributes: Attributes, prefix: str) -> Message:
        get = attributes.get
        role, content = name(get(prefix + self.role)), get(prefix + self.content)
        if content is None and self.part_text:
            parts = (get(prefix + self.part_text.format(position)) for position in range(4))
            content = "".join(map(text, parts))
        if result_id := get(prefix + self.result_id):
            return Message("tool", results=[ToolResult(name(result_id), content)])
        blocks = decoded(content)
        found = message({"role": role, "content": blocks if blocks == "" or _are_blocks(blocks) else content})
        for position in range(0 if found.requests else _MOST):
            request = prefix + self.request.format(position)
            if (tool := get(request + self.request_name)) is None:
                break
            arguments = get(request + self.request_arguments)
            found.requests.append(ToolRequest(name(get(request + "id")), name(tool), arguments))
        return found

    def answer(self, attributes: Attributes, stem: str) -> Message | None:
        messages = list(self.transcript(attributes, stem) or ())
        if not messages:
            return None
        requests = [request for each in messages for request in each.requests]
        return Message("assistant", "".join(each.text for each in messages), requests)

    def transcript(self, attributes: Attributes, stem: str) -> Transcript | None:
        def exists(position: int) -> bool:
            return f"{stem}.{position}.{self.role}" in attributes

        start = 0 if exists(0) else 1  # 0 is kept for instructions, which may be absent
        if not exists(start):
            return None
        last, step = start, 1
        while step:  # probing by halves costs less than listing a hundred keys
            last, step = (last + step, step * 2) if last + step < _MOST and exists(last + step) else (last, step // 2)
        return Transcript(range(start, last + 1), lambda position: self.read(attributes, f"{stem}.{position}."))

    def remains(self, attributes: Attributes, stem: str) -> Transcript | None:
        """The messages of a span that lost its oldest attributes."""
        prefixes = [
            key.removesuffix(self.role) for key in attributes if key.startswith(stem) and key.endswith(self.role)
        ]
        prefixes.sort(key=lambda prefix: (len(prefix), prefix))
        return Transcript(prefixes, lambda prefix: self.read(attributes, prefix)) if prefixes else None


def _are_blocks(content: object) -> bool:
    return type(content) is list and all(type(block) is dict and "type" in block for block in content)
