"""Codex's rollouts in ~/.codex/sessions. The earliest have bare items, with no envelope, time or usage."""

from pathlib import Path
from typing import Any

from tripcoil.collector.dialects.values import count, dig, first
from tripcoil.collector.history.conversation import Conversation, TranscriptReader, words
from tripcoil.collector.history.fields import Record, mapping, seconds
from tripcoil.detectors.envelopes import codex_result

_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens")
_COPYING = 0.5  # seconds; records that are copied follow each other more closely, and no model answers so soon


class Codex(TranscriptReader):
    """Replies have no id. Each has one `token_count`, which by version comes before its items or after them."""

    workflow = "codex"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._talk: Conversation | None = None
        self._thread = self._model = ""
        self._copied_at = 0.0  # while a fork's copy of its parent's history lasts, when it was last added to
        self._began = 0.0
        self._totals: Record = {}
        self._replies = 0
        self._open = self._has_items = self._has_usage = False  # of the latest reply

    @staticmethod
    def knows(record: Record) -> bool:
        if "payload" in record:
            return record.get("type") in ("session_meta", "turn_context", "response_item", "event_msg")
        is_header = {"id", "timestamp"} <= record.keys() <= {"id", "timestamp", "instructions", "git"}
        return is_header or "record_type" in record or record.keys() == {"session", "items"}

    def add(self, record: Record) -> None:
        at, item = seconds(record.get("timestamp")), record.get("payload") or record.get("session") or record
        is_another = record.get("type") == "session_meta" and item.get("id") != self._thread and not self._copied_at
        if self._talk is None or (is_another and self._replies):  # files may be joined
            self._talk = self._begin(at or seconds(item.get("timestamp")), item)
        elif is_another:  # a resumed session's copy of the earlier one
            self._copied_at = max(at, self._began)
        if self._copied_at:
            # Turn and thread ids are UUIDv7, which sort by time.
            turn = str(item.get("turn_id") or "")
            is_own = at > self._copied_at + _COPYING or (turn[14:15] == "7" and turn > self._thread)
            self._copied_at = 0.0 if is_own else max(at, self._copied_at)
        if record.get("type") == "turn_context":
            self._model = item.get("model") or self._model
        elif item.get("type") == "token_count":
            self._add_usage(self._talk, at, item.get("info") or item)
        elif not self._copied_at and (record.get("type") == "response_item" or "payload" not in record):
            for each in record.get("items") or [item]:
                self._add_item(self._talk, at, each)

    def _begin(self, at: float, meta: Record) -> Conversation:
        self._thread, spawn = meta.get("id") or "", dig(meta, "source", "subagent", "thread_spawn")
        parent = dig(spawn, "parent_thread_id") or meta.get("parent_thread_id")
        self._began, self._totals, self._open = at, {}, False
        self._copied_at = at if parent or meta.get("forked_from_id") else 0.0
        root = parent if meta.get("session_id") in (None, self._thread) else meta["session_id"]
        talk = self.conversation((parent and root) or self._thread, parent and self._thread, dig(spawn, "agent_role"))
        talk.wait(at)
        return talk

    def _add_item(self, talk: Conversation, at: float, item: Record) -> None:
        kind, call_id = str(item.get("type")), item.get("call_id")
        if item.get("role") == "user":
            talk.prompt(at, "", words(item.get("content")))
            self._open = self._open and not self._has_items
        elif kind.endswith("_output") and call_id:
            talk.result(at, call_id, *_result(item.get("output")))
            self._open = self._open and bool(self._totals)
        elif item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call"):
            reply = self._reply(is_new=not self._open)
            talk.reply(at, reply, self._model, "" if kind == "reasoning" else words(item.get("content")))
            self._has_items = True
            if call_id:
                tool = item.get("name") or kind.removesuffix("_call")
                talk.request(at, reply, call_id, tool, first(item.get, ("arguments", "input", "action")))

    def _add_usage(self, talk: Conversation, at: float, info: Record) -> None:
        """The same totals are written again whenever rate limits change."""
        before, totals = self._totals, info.get("total_token_usage") or {}
        used = info.get("last_token_usage") or {key: count(totals.get(key)) - count(before.get(key)) for key in _COUNTS}
        self._totals = totals or before
        if totals != before and count(used.get("input_tokens")) and not self._copied_at:
            reply = self._reply(is_new=self._has_usage or not self._replies)
            talk.reply(at, reply, self._model, usage={key: used.get(key) for key in _COUNTS})
            self._has_usage, self._open = True, not self._has_items

    def _reply(self, is_new: bool) -> str:
        if is_new:
            self._replies += 1
            self._open, self._has_items, self._has_usage = True, False, False
        return str(self._replies)


def _result(output: Any) -> tuple[Any, str | None]:
    """The result, and the error if there was one."""
    if type(output) is str and '"exit_code"' in output and "output" in (fields := mapping(output)):
        code = dig(fields, "metadata", "exit_code")
        return fields["output"], f"exit code {code}" if code else None
    return codex_result(output.get("content", output) if type(output) is dict else output)
