"""Gemini CLI's chats in ~/.gemini/tmp, as one document or as a log of changes, and the files of `/chat save`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tripcoil.collector.dialects.messages import message
from tripcoil.collector.dialects.values import count, dig, text
from tripcoil.collector.history.conversation import Conversation, TranscriptReader, words
from tripcoil.collector.history.fields import Record, seconds
from tripcoil.detectors.envelopes import gemini_result

_FINISHED = ("success", "error", "cancelled")


class GeminiCLI(TranscriptReader):
    """A message is written again whenever it changes. What a rewind undoes was still paid for, so it stays."""

    workflow = "gemini-cli"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._header: Record = {}
        self._turns = 0

    @staticmethod
    def knows(record: Record) -> bool:
        if "sessionId" in record:
            return "projectHash" in record or {"startTime", "messages"} <= record.keys()
        return (dig(record, "history", 0) or record).keys() == {"role", "parts"}

    def parts(self, record: Record) -> Iterable[Record]:
        self._header = record if "sessionId" in record else self._header
        return record.get("messages") or record.get("history") or dig(record, "$set", "messages") or [record]

    def add(self, record: Record) -> None:
        talk, at, id = self._talk(), seconds(record.get("timestamp")), record.get("id") or ""
        if record.get("type") == "gemini":
            self._add_reply(talk, at, id, record)
        elif record.get("type") == "user":
            talk.prompt(at, id, words(record.get("content")))
        elif "parts" in record:
            self._add_content(talk, record)

    def _talk(self) -> Conversation:
        session = self._header.get("sessionId")
        if self._header.get("kind") != "subagent":
            return self.conversation(session)
        folder = self.path.absolute().parent  # it is named after the parent, or else the file has the parent's id
        return self.conversation(folder.name if folder.parent.name == "chats" else session, session)

    def _add_reply(self, talk: Conversation, at: float, id: str, reply: Record) -> None:
        get = (reply.get("tokens") or {}).get
        usage = {
            "prompt_tokens": count(get("input")) + count(get("tool")),
            "output_tokens": count(get("output")) + count(get("thoughts")),
            "cached_tokens": get("cached"),
        }
        talk.reply(at, id, reply.get("model") or "", words(reply.get("content")), reply.get("tokens") and usage)
        calls = {call.get("id") or str(number): call for number, call in enumerate(reply.get("toolCalls") or ())}
        for call_id, call in calls.items():
            talk.request(at, id, call_id, call["name"], call.get("args"))
        for call_id, call in calls.items():
            if call.get("result") or call.get("status") in _FINISHED:
                response = dig(call, "result", 0, "functionResponse", "response") or call.get("result")
                talk.result(seconds(call.get("timestamp")), call_id, *_result(response, call.get("status")))

    def _add_content(self, talk: Conversation, content: Record) -> None:
        """A message as the API takes it, where a call may have no id."""
        self._turns += 1
        found, id = message(content), str(self._turns)
        if found.role == "assistant":
            talk.reply(0, id, "", found.text)
        elif not found.results:
            talk.prompt(0, id, found.text)
        for number, request in enumerate(found.requests):
            talk.request(0, id, str(number), request.name, request.arguments)
        for number, result in enumerate(found.results):
            talk.result(0, str(number), *_result(result.value, None))


def _result(response: Any, status: str | None) -> tuple[Any, str | None]:
    """The result, and the error if there was one."""
    if (error := dig(response, "error")) or status == "error":
        return error or response, text(error)
    if type(output := dig(response, "output")) is not str:
        return response, None
    return gemini_result(output)
