"""The Agent Trajectory Interchange Format, versions 1.0 to 1.7."""

from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_64_hexdigest

from tripcoil.collector.dialects.values import dig, name, text
from tripcoil.collector.history.conversation import Conversation, TranscriptReader, words
from tripcoil.collector.history.fields import Record, seconds


class Atif(TranscriptReader):
    @staticmethod
    def knows(record: Record) -> bool:
        return str(record.get("schema_version")).startswith("ATIF") or (
            "agent" in record and dig(record, "steps", 0, "step_id") is not None
        )

    def parts(self, record: Record) -> Iterator[Record]:
        """Such files are all named alike, so a run with no id is named by a hash."""
        self.workflow = name(dig(record, "agent", "name")) or "atif"
        session = record.get("session_id") or record.get("trajectory_id")
        yield from self._steps_of(record, session or xxh3_64_hexdigest(text(record["steps"]).encode()), "")
        self.close()

    def _steps_of(self, run: Record, session: str, agent: str) -> Iterator[Record]:
        self._reply, self._replied_at = "", 0.0
        for number, step in enumerate(run["steps"]):
            yield {"step": step, "id": str(number), "session": session, "agent": agent, "about": run.get("agent")}
        for number, child in enumerate(run.get("subagent_trajectories") or ()):
            yield from self._steps_of(child, session, str(child.get("trajectory_id") or f"{agent}{number}"))

    def add(self, record: Record) -> None:
        step, id, agent = record["step"], record["id"], record["agent"]
        if step.get("is_copied_context"):
            return
        side = dig(step, "extra", "is_sidechain") and (dig(step, "extra", "agent_id") or "sidechain")
        talk = self.conversation(record["session"], agent or side, agent and dig(record, "about", "name"))
        at, source = seconds(step.get("timestamp")), step.get("source")
        if source == "user":
            talk.prompt(at, id, words(step.get("message")))
        elif source == "agent":
            # Some converters give each tool call of a reply a step of its own, with the reply's time.
            is_more = at and at == self._replied_at and not step.get("metrics")
            if not is_more and step.get("llm_call_count") != 0:
                self._reply, self._replied_at = id, at if step.get("metrics") else 0.0
                model = step.get("model_name") or dig(record, "about", "model_name") or ""
                talk.reply(at, id, model, words(step.get("message")), _usage(step.get("metrics") or {}))
            _add_calls(talk, at, self._reply, step)
        elif source != "system":
            raise ValueError(f"a step's source is {source!r}")


def _usage(metrics: Record) -> Record:
    written = dig(metrics, "extra", "cache_creation_input_tokens")
    return {**metrics, "cache_write_tokens": written, "cost_usd": metrics.get("cost_usd") or None}


def _add_calls(talk: Conversation, at: float, reply: str, step: Record) -> None:
    """Results that name no call answer the last ones, as a terminal's screen follows all the keystrokes."""
    calls, results = step.get("tool_calls") or [], dig(step, "observation", "results") or []
    ids = [call.get("tool_call_id") or f"{step.get('step_id')}.{number}" for number, call in enumerate(calls)]
    for id, call in zip(ids, calls, strict=True):
        talk.request(at, reply, id, call["function_name"], call.get("arguments"))
    unnamed = [each.get("content") for each in results if not each.get("source_call_id")]
    contents: dict[str, Any] = dict.fromkeys(ids) | dict(zip(reversed(ids), reversed(unnamed), strict=False))
    contents |= {each["source_call_id"]: each.get("content") for each in results if each.get("source_call_id")}
    error = "" if dig(step, "extra", "tool_result_is_error") else None
    for id, content in contents.items():
        talk.result(at, id, content, error)
