"""What the gateway needs of a model API: to read a transcript, to read a reply, and to write a changed one."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

Json = dict[str, Any]


class Call(Struct, eq=False):
    id: str
    name: str
    arguments: Any
    part: Json = {}  # as the API spells it
    answer: str | None = None  # what the model is told, if the call is kept from the agent


class Result(Struct):
    id: str
    value: Any
    failed: bool = False


class Message(Struct):
    """One item of a transcript."""

    role: Literal["system", "user", "model"]
    text: str = ""
    calls: list[Call] = []
    results: list[Result] = []


class Api(ABC):
    """An instance is one answer to a client. If the model is asked again, a streamed answer holds several replies."""

    ITEMS: ClassVar[str]  # the request's field that holds the transcript
    REFUSED: ClassVar[int] = 400  # a status that the API's clients do not retry

    def __init__(self, model: str) -> None:
        self.model = model
        self.shown: list[Json] = []  # the parts that the client has been given
        self.begin()

    def begin(self) -> None:
        """Starts to read a reply."""
        self.id = self.finish = ""
        self.head: Json = {}  # the reply's other fields
        self.usage: Json = {}
        self.text: list[str] = []
        self.thought: list[str] = []
        self.written = 0  # characters of text and thought
        self.calls: list[Call] = []  # those that are whole
        self.open: dict[Any, Json] = {}  # the parts of the others
        self.done = self.failed = False

    def _add_text(self, to: list[str], text: object) -> None:
        if type(text) is str and text:
            to.append(text)
            self.written += len(text)

    # Transcripts

    @staticmethod
    @abstractmethod
    def message(item: Json) -> Message: ...

    @staticmethod
    def item(role: Literal["user", "model"], text: str) -> Json:
        return {"role": "user" if role == "user" else "assistant", "content": text}

    @staticmethod
    @abstractmethod
    def answers(calls: list[Call], following: Json | None) -> list[Json]:
        """The results of the calls that were kept back, with the client's item that answers the others."""

    @staticmethod
    def offered(tools: list[Json], offers: Callable[[str], bool]) -> list[Json]:
        return [tool for tool in tools if offers(string(obj(tool.get("function") or tool).get("name")))]

    # Reading a reply

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def load(self, body: Json) -> None:
        """Reads a reply that was not streamed."""

    def end(self) -> None:  # noqa: B027 (most APIs say where a call ends)
        """The stream has ended in good order."""

    @abstractmethod
    def items(self) -> list[Json]:
        """The reply as the model gave it, for a later transcript."""

    # Writing a changed answer. Each method gives the events for a stream, and `body` gives the whole.

    @abstractmethod
    def relayed(self, event: Json) -> list[Json]:
        """An event of the reply, without tool calls and without what would end the answer."""

    @abstractmethod
    def show(self, call: Call) -> list[Json]: ...

    @abstractmethod
    def say(self, text: str) -> list[Json]:
        """Adds tripcoil's own words, after whatever was cut off."""

    @abstractmethod
    def close(self) -> list[Json | str]: ...

    @abstractmethod
    def body(self) -> Json: ...

    @staticmethod
    def error(status: int, kind: str, message: str) -> Json:
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}

    @property
    def shows_calls(self) -> bool:
        return any(call.answer is None for call in self.calls)


def obj(value: Any) -> Json:
    return value if type(value) is dict else {}


def objs(value: Any) -> list[Json]:
    return [each for each in value if type(each) is dict] if type(value) is list else []


def string(value: Any) -> str:
    return value if type(value) is str else ""


def as_text(value: Any) -> str:
    return value if type(value) is str else msgspec.json.encode(value).decode()


def text_of(content: Any) -> str:
    """Of a string, or of a list of parts."""
    if type(content) is str:
        return content
    return "\n".join(text for part in objs(content) if (text := string(part.get("text"))) and not part.get("thought"))


def result_of(content: Any) -> Any:
    """Text, unless the result holds an image or the like."""
    return text_of(content) if type(content) is list and all("text" in part for part in objs(content)) else content


def decode(text: Any) -> Any:
    """None if it is not JSON. JavaScript may cut a string inside a surrogate pair, which msgspec refuses."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        try:
            return msgspec.json.decode(repaired(text))
        except (ValueError, RecursionError):
            return None


def repaired(text: Any) -> bytes:
    return json.dumps(json.loads(text if type(text) is str else bytes(text)), ensure_ascii=False).encode(
        errors="replace"
    )


def arguments_of(value: Any) -> Any:
    if type(value) is not str:
        return value
    return value if (decoded := decode(value or "{}")) is None else decoded
