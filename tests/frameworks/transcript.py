"""What a model is asked and answers, whichever provider's protocol carries it."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    """A tool call. In a script it has no id: the server gives it a fresh one each time."""

    name: str
    arguments: dict
    id: str = ""


@dataclass(frozen=True)
class Message:
    role: str  # system, user, assistant or tool
    text: str = ""
    calls: tuple[Call, ...] = ()
    answers: str = ""  # the id of the call whose result this is


@dataclass(frozen=True)
class Usage:
    input: int = 0  # includes the cached tokens
    cached: int = 0
    output: int = 0


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    model: str
    tools: list[str]
    messages: list[Message]
    stream: bool
    reply: Message | None = None
    usage: Usage = field(default_factory=Usage)
    answered_at: float = 0.0

    @property
    def results(self):
        """The text of every tool result so far."""
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def text(self):
        """Everything that the model can read."""
        return "\n".join(message.text for message in self.messages)


class Rejected(Exception):
    """A request that a provider would answer with 400."""


def call(name, /, **arguments):
    return Call(name, arguments)


def text_of(content):
    """The text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def arguments_of(encoded):
    if not isinstance(encoded, str):
        raise Rejected(f"tool call arguments must be a JSON string, not {encoded!r}")
    return json.loads(encoded or "{}")


def check_transcript(messages):
    """Providers want each tool call answered once, before any other message."""
    if not messages:
        raise Rejected("there are no messages")
    waiting = set()
    for index, message in enumerate(messages):
        if message.role == "tool":
            if message.answers not in waiting:
                raise Rejected(f"message {index} answers {message.answers!r}, which is not an open tool call")
            waiting.remove(message.answers)
        elif message.role not in ("system", "user", "assistant"):
            raise Rejected(f"message {index} has the unknown role {message.role!r}")
        elif waiting:
            raise Rejected(f"message {index} comes before the results of tool calls {sorted(waiting)}")
        else:
            waiting = {asked.id for asked in message.calls}
    if waiting:
        raise Rejected(f"tool calls {sorted(waiting)} have no result")
