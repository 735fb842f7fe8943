"""Claude Code's transcripts in ~/.claude/projects, and what `claude -p --output-format stream-json` prints."""

from contextlib import suppress
from functools import cached_property

from tripcoil.collector.dialects.values import dig
from tripcoil.collector.history.conversation import Conversation, TranscriptReader, words
from tripcoil.collector.history.fields import Record, mapping, seconds
from tripcoil.detectors.bounded import put

_NOTES = ("summary", "file-history-snapshot")  # a file may hold nothing else
_NOT_TYPED = ("isMeta", "isCompactSummary", "isSynthetic")
_MAX_LINKS = 4096


class ClaudeCode(TranscriptReader):
    """Each block of a reply is a record of its own, with the reply's id and its usage so far."""

    workflow = "claude-code"

    @staticmethod
    def knows(record: Record) -> bool:
        if record.get("type") in _NOTES:
            return "leafUuid" in record or "snapshot" in record
        if "type" in record and "sessionId" in record:
            return not record.keys() & {"id", "traceId"}  # Langfuse's rows have those
        return record.get("type") in ("system", "user", "assistant") and bool(record.keys() & {"session_id", "uuid"})

    def add(self, record: Record) -> None:
        kind, message, agent = record.get("type"), record.get("message"), self._agent_of(record)
        if kind == "attachment" and dig(record, "attachment", "type") == "queued_command":  # typed during a turn
            kind, message = "user", {"content": record["attachment"].get("prompt")}
        if kind not in ("user", "assistant") or type(message) is not dict or "content" not in message:
            return
        talk = self.conversation(record.get("sessionId") or record.get("session_id"), agent, agent and self._role)
        at, content = seconds(record.get("timestamp")), message.get("content")
        blocks = [block for block in content if type(block) is dict] if type(content) is list else []
        if kind == "assistant":
            self._add_reply(talk, at, message.get("id") or record.get("uuid") or str(at), message, blocks)
        elif results := [block for block in blocks if block.get("type") == "tool_result"]:
            for block in results:
                talk.result(at, block["tool_use_id"], block.get("content", ""), "" if block.get("is_error") else None)
        else:
            talk.prompt(at, record.get("uuid") or "", "" if any(map(record.get, _NOT_TYPED)) else words(content))

    def _add_reply(self, talk: Conversation, at: float, id: str, message: Record, blocks: list[Record]) -> None:
        if (model := message.get("model") or "") == "<synthetic>":  # Claude Code wrote it, as for an API error
            return
        talk.reply(at, id, model, words(message.get("content")), message.get("usage"))
        for block in blocks:
            if block.get("type") == "tool_use":
                talk.request(at, id, block["id"], block["name"], block.get("input"))

    def _agent_of(self, record: Record) -> str:
        """Version 1 keeps sub-agents in the session's own file, where only the chain of parents tells them apart."""
        if named := record.get("agentId") or record.get("parent_tool_use_id"):
            return str(named)
        if not record.get("isSidechain"):
            return ""
        agent = self._agents.get(record.get("parentUuid") or "") or str(record.get("uuid"))
        put(self._agents, str(record.get("uuid")), agent, _MAX_LINKS)
        return agent

    @cached_property
    def _agents(self) -> dict[str, str]:
        return {}

    @cached_property
    def _role(self) -> object:
        """A sub-agent's type is in a file beside its transcript."""
        with suppress(OSError, ValueError):
            beside = self.path.with_name(self.path.name.partition(".")[0] + ".meta.json")
            return mapping(beside.read_text("utf-8-sig").strip()).get("agentType")
        return None
