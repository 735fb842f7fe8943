"""Turns what a transcript records, piece by piece, into a span for each prompt, model call and tool call."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from tripcoil.collector.dialects.base import TICK
from tripcoil.collector.dialects.transcribed import SCOPE
from tripcoil.collector.history.fields import Record
from tripcoil.collector.records import Span
from tripcoil.detectors.bounded import put
from tripcoil.detectors.command import MARKER

_UNDATED = 1_735_689_600.0  # 2025-01-01, when a transcript with no times is taken to begin
_MAX_REMEMBERED = 50_000  # ids, by which a record that is written again is known
_MAX_UNANSWERED = 256
_VARIED = 12  # an id with more different characters was drawn at random, not counted up
# What a harness writes in the user's role. A slash command, in `<command-name>`, is a person's.
_HARNESS = re.compile(
    r"<(?!command-)(skill|[a-z]+(?:[-_][a-z]+)+)\b[^>]*>.*?(</\1>|\Z)\s*"
    r"|(\[Request interrupted|# AGENTS\.md instructions|Caveat: The messages|Stop hook feedback|System: "
    rf"|This is the Gemini CLI|This session is being continued|{re.escape(MARKER)}).*",
    re.DOTALL,
)


class Conversation:
    """One agent's part of a session. A time of 0 is unknown. Whole spans are added to `spans`."""

    def __init__(self, spans: list[Span], workflow: str, session: str, agent: str = "", role: str = "") -> None:
        self._spans, self._resource = spans, {"service.name": workflow}
        self._trace, self._agent = xxh3_128_hexdigest(session.encode(errors="replace")), agent
        name = f"{role or 'agent'}-{agent}" if agent else "main"  # as the hook names it
        self._labels = {"gen_ai.conversation.id": session, "gen_ai.agent.id": agent, "gen_ai.agent.name": name}
        self._now, self._count = 0.0, 0
        self._seen: dict[tuple[str, str], None] = {}
        self._reply: Span | None = None  # the latest, which may still gain pieces
        self._reply_id, self._answered = "", False
        self._unanswered: dict[str, Span] = {}

    def wait(self, at: float) -> float:
        """Moves time on, and never back, so that spans end in the order in which they were written."""
        self._now = max(at or (self._now or _UNDATED) + 1, self._now + TICK)
        return self._now

    def prompt(self, at: float, id: str, said: str) -> None:
        """A message in the user's role. A harness's message, or a sub-agent's brief, starts no turn."""
        if not self._is_new("prompt", id):
            return
        said = said.strip()
        while found := _HARNESS.match(said):
            said = said[found.end() :]
        if said and not self._agent:
            self.close()
            span = self._span("prompt", id, at, self.wait(at))
            self._spans.append(_with(span, {"gen_ai.output.messages": {"role": "user", "content": said}}))
        else:
            self.wait(at)

    def reply(self, at: float, id: str, model: str, said: str = "", usage: Any = None) -> None:
        """A model's reply, or more of it if the id is the latest one's. Later usage replaces earlier."""
        if self._reply is None or id != self._reply_id:
            if not self._is_new("reply", id):
                return
            self._end_reply()
            self._reply, self._reply_id, self._answered = self._span("chat", id, at, self._now or at), id, False
            _with(self._reply, {"gen_ai.output.messages": {"role": "assistant", "content": "", "tool_calls": []}})
        if not self._answered:  # a tool may finish while the reply is still being written
            self._reply.end = self.wait(at)
        output = self._reply.attributes["gen_ai.output.messages"]
        output["content"] += "" if said in output["content"] else said
        _with(self._reply, {"gen_ai.request.model": model or None, "usage": usage or None})

    def request(self, at: float, reply_id: str, call_id: str, tool: str, arguments: Any) -> None:
        if not self._is_new(reply_id, call_id):
            return
        if self._reply and reply_id == self._reply_id:
            self._reply.attributes["gen_ai.output.messages"]["tool_calls"].append({"id": call_id, "name": tool})
        if call_id in self._unanswered or len(self._unanswered) >= _MAX_UNANSWERED:
            self.result(self._now, call_id if call_id in self._unanswered else next(iter(self._unanswered)), None)
        span = self._unanswered[call_id] = self._span("execute_tool", call_id, at, self._now or at)
        _with(span, {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id, "gen_ai.tool.call.arguments": arguments})

    def result(self, at: float, call_id: str, value: Any, error: str | None = None) -> None:
        if span := self._unanswered.pop(call_id, None):
            span.end, span.failed, span.status_message = self.wait(at), error is not None, error or ""
            self._spans.append(_with(span, {"gen_ai.tool.call.result": value}))
            self._answered = True

    def close(self) -> None:
        """Ends a turn. A call that was never answered counts, with an unknown result."""
        self._end_reply()
        for call_id in list(self._unanswered):
            self.result(self._now, call_id, None)

    def _end_reply(self) -> None:
        if self._reply:
            self._spans.append(self._reply)
        self._reply = None

    def _is_new(self, kind: str, id: str) -> bool:
        if id and (kind, id) in self._seen:
            return False
        put(self._seen, (kind, id), None, _MAX_REMEMBERED)
        return True

    def _span(self, operation: str, id: str, at: float, start: float) -> Span:
        """A call that a fork copied from another session gets the same span id in both."""
        self._count += 1
        place = "" if at and len(set(id)) > _VARIED else f"{self._trace} {self._agent} {self._count}"
        span_id = xxh3_64_hexdigest(f"{operation} {id} {at} {place}".encode(errors="replace"))
        attributes = {"gen_ai.operation.name": operation, **self._labels}
        start = start or _UNDATED
        return Span(self._trace, span_id, "", operation, start, start, attributes, self._resource, SCOPE)


def _with(span: Span, attributes: Record) -> Span:
    assert isinstance(span.attributes, dict)
    span.attributes.update({key: value for key, value in attributes.items() if value is not None})
    return span


class TranscriptReader(ABC):
    """Takes one file's records in order."""

    workflow: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self.spans: list[Span] = []
        self._conversations: dict[tuple[str, str], Conversation] = {}

    @staticmethod
    @abstractmethod
    def knows(record: Record) -> bool:
        """Whether a file with this record is in this format."""

    def parts(self, record: Record) -> Iterable[Record]:
        """A record that holds a whole conversation is added in parts, so that a bad part costs only itself."""
        return [record]

    @abstractmethod
    def add(self, record: Record) -> None: ...

    def conversation(self, session: Any, agent: Any = "", role: Any = "") -> Conversation:
        """A session with no id is named after its file."""
        key = str(session or self.path.name.partition(".")[0]), str(agent or "")
        if key not in self._conversations:
            self._conversations[key] = Conversation(self.spans, self.workflow, *key, str(role or ""))
        return self._conversations[key]

    def close(self) -> None:
        while self._conversations:
            self._conversations.popitem()[1].close()


def words(content: Any) -> str:
    """The text of a message, which is a string or a list of parts."""
    if type(content) is list:
        return "\n".join(filter(None, map(words, content)))
    if type(content) is dict and not content.get("thought"):
        content = content.get("text")
    return content if type(content) is str else ""
