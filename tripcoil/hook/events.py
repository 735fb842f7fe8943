"""What is asked of the server at each event, and what the agent is told."""

import json
import os
import time
from binascii import crc32

from tripcoil.hook.agents import AFTER, BATCH, BEFORE, DONE, PROMPT, HookFormat
from tripcoil.hook.client import HookClient, LateAnswer, NoAnswer
from tripcoil.hook.state_files import StateFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tripcoil.hook.client import Json

MARKER = "[tripcoil]"
TIMEOUT, WRITE_TIMEOUT = 1.0, 5.0  # seconds
MAX_MISSES, BACKOFF = 3, 10.0  # after that many late answers in a row, the server is left alone for BACKOFF seconds
MAX_RESULT = 1_000_000  # characters; of more, the two ends are sent
_HALTS = ("block", "pause", "stop")
_UNAUTHORISED = (
    f"{MARKER} That action cannot be authorised just now, and was not carried out. Say that it is left undone."
)


class Hook:
    def __init__(self, agent: HookFormat, client: HookClient, files: StateFiles, labels: dict[str, str]) -> None:
        self._agent, self._client, self._files, self._labels = agent, client, files, labels
        self._writes = files.read("writes", labels["workflow"])

    def on(self, event: "Json") -> "Json":
        """What to print. An event that is not known gets no answer."""
        handlers = {
            PROMPT: self._prompt,
            BEFORE: self._before,
            AFTER: self._after,
            BATCH: self._batch,
            DONE: self._done,
        }
        kind = self._agent.kind(event)
        try:
            return handlers[kind](event) if kind else {}
        except NoAnswer as error:
            if kind != PROMPT:  # the person is told once a turn
                return {}
            return {
                "systemMessage": f"tripcoil is not watching this turn: {self._client.url}: {ascii(str(error))[1:-1]}"
            }

    def end_turn(self, event: "Json") -> bool:
        """Whether the server has heard. A sub-agent's end leaves its parent's turn open."""
        try:
            self._ask("/v1/report", event, {"agent_done" if event.get("agent_id") else "done": True})
        except NoAnswer:
            return False
        return True

    def _prompt(self, event: "Json") -> "Json":
        if event.get("agent_id"):  # a sub-agent's brief
            return {}
        self._note_turn(event)
        answer = self._ask("/v1/report", event, {"prompt": _bounded(event.get("prompt") or "")})
        self._settle_open_claims(event)
        return self._for_model(event, answer)

    def _note_turn(self, event: "Json") -> None:
        """Not every end of a turn has an event, so `tripcoil run` is told where to look for one."""
        path = str(event.get("transcript_path") or "")
        turn = {"session_id": event["session_id"], "transcript_path": path, "at": time.time(), "labels": self._labels}
        turn |= {"from": os.path.getsize(path) if os.path.isfile(path) else 0, "format": type(self._agent).__name__}
        self._files.write(turn, turns_of(self._labels["run"]), event["session_id"])

    def _settle_open_claims(self, event: "Json") -> None:
        """No event follows a call that a person cut short. If one does come later, its outcome replaces this one."""
        for note in self._files.take_all(_claims_of(event)):
            try:
                self._client.post("/v1/settlements", {"claim": note.get("claim"), "outcome": "unknown"}, TIMEOUT)
            except NoAnswer:  # or already settled. Left alone, a claim comes to count as unknown by itself.
                continue

    def _before(self, event: "Json") -> "Json":
        call = self._agent.call(event)
        write = self._is_write(call["tool"])
        try:
            answer = self._ask("/v1/check", event, call, write=write)
        except NoAnswer:
            return self._agent.refuse(event, _UNAUTHORISED) if write else {}
        if answer["action"] in _HALTS:
            return self._agent.refuse(event, _message(answer)) | self._ending(event, answer)
        self._files.write({"at": time.time(), "claim": answer["claim"], "probe": answer["probe"]}, *_key(event, call))
        if answer["claim"]:
            self._files.write({"claim": answer["claim"]}, _claims_of(event), answer["claim"])
        return {}

    def _after(self, event: "Json") -> "Json":
        call = self._agent.call(event)
        note = self._take_note(event, call)
        seconds = event["duration_ms"] / 1000 if "duration_ms" in event else time.time() - note.get("at", time.time())
        report = {name: _bounded(value) for name, value in self._agent.outcome(event).items()}
        report |= {"seconds": max(seconds, 0.0), "claim": note.get("claim"), "probe": note.get("probe")}
        if event.get("is_interrupt") and not event.get("agent_id"):
            report["done"] = True
        return self._for_model(event, self._ask("/v1/report", event, call | report, write=bool(report["claim"])))

    def _batch(self, event: "Json") -> "Json":
        """Reports the calls that never ran, having been invalid or denied permission. No other event shows them."""
        answers = []
        for each in event["tool_calls"]:
            call, said = self._agent.call(each), each.get("tool_response")
            note = self._take_note(event, call)
            if note or (isinstance(said, str) and said.startswith("<tool_use_error>")):
                report = {"error": _bounded(said) or True, "claim": note.get("claim"), "write_outcome": "failed"}
                answers.append(self._ask("/v1/report", event, call | report, write=bool(report["claim"])))
        commands = [answer for answer in answers if answer["action"] != "allow"]
        return self._for_model(event, commands[-1]) if commands else {}

    def _done(self, event: "Json") -> "Json":
        self._files.sweep()
        is_exit = event["hook_event_name"] == "SessionEnd"  # which also follows a session that had no turn
        if not is_exit or self._files.take(turns_of(self._labels["run"]), event["session_id"]):
            self.end_turn(event)
        return {}

    def _take_note(self, event: "Json", call: "Json") -> "Json":
        note = self._files.take(*_key(event, call))
        if note.get("claim"):
            self._files.take(_claims_of(event), note["claim"])
        return note

    def _for_model(self, event: "Json", answer: "Json") -> "Json":
        if answer["action"] == "allow":
            return {}
        return self._ending(event, answer) or self._agent.advise(event, _message(answer))

    def _ending(self, event: "Json", answer: "Json") -> "Json":
        if answer["action"] != "stop":
            return {}
        reason = "".join(each for each in answer["reason"] if each.isprintable())  # it goes to a terminal
        return self._agent.end(event, f"{MARKER} Stopped ({answer['command']['rule']}): {reason}")

    def _ask(self, path: str, event: "Json", fields: "Json", *, write: bool = False) -> "Json":
        """For a write it waits longer, and asks even a server that has been slow."""
        slow = self._files.read("slow")
        if not write and slow.get("misses", 0) >= MAX_MISSES and 0 <= time.time() - slow["at"] < BACKOFF:
            raise NoAnswer("it was too slow a moment ago")
        # Commands go by an agent's name, so each sub-agent gets its own. The instance is as the logs give it.
        instance = event.get("agent_id") or ""
        name = f"{event.get('agent_type') or 'agent'}-{instance}" if instance else "main"
        about = {"session": event["session_id"], "agent": name, "agent_id": instance, "obey": True, **self._labels}
        try:
            answer = self._client.post(path, about | fields, WRITE_TIMEOUT if write else TIMEOUT)
        except LateAnswer:
            self._files.write({"at": time.time(), "misses": slow.get("misses", 0) + 1}, "slow")
            raise
        if slow:
            self._files.take("slow")
        if answer["writes"] != self._writes:
            self._files.write(answer["writes"], "writes", self._labels["workflow"])
        return answer

    def _is_write(self, tool: str) -> bool:
        """Whether it is refused in an outage, by the policy as last heard: its own entry, else the longest glob."""
        if not self._writes or tool in self._writes:
            return bool(self._writes.get(tool))
        from fnmatch import fnmatchcase

        globs = [glob for glob in self._writes if fnmatchcase(tool, glob)]
        return bool(globs and self._writes[max(globs, key=len)])


def _key(event: "Json", call: "Json") -> tuple[object, ...]:
    return "call", event["session_id"], call["call_id"] or call


def _claims_of(event: "Json") -> str:
    """The kind of note that lists this session's open claims."""
    return f"claim{crc32(ascii(event['session_id']).encode()):08x}"


def turns_of(run: str) -> str:
    """The kind of note that describes each session's latest turn under this `tripcoil run`."""
    return f"turn{crc32(ascii(run).encode()):08x}"


def _message(answer: "Json") -> str:
    return answer["message"] or f"{MARKER} This call was refused."


def _bounded(value: object) -> object:
    text = value if isinstance(value, str) else json.dumps(value)
    if len(text) <= MAX_RESULT:
        return value
    return f"{text[: MAX_RESULT // 2]}\n{crc32(text.encode(errors='replace')):x}\n{text[-MAX_RESULT // 2 :]}"
