"""How each coding agent words its events, and the answers that it understands. None of them grants a permission."""

import json
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tripcoil.hook.client import Json

PROMPT, BEFORE, AFTER, BATCH, DONE = "prompt", "before", "after", "batch", "done"


class HookFormat:
    events: dict[str, str]
    settings: tuple[str, str, str]  # a variable that names a folder, its default, and the settings file's path in it
    reads_comments = reads_byte_order_marks = False

    def group(self, event: str, command: str) -> "Json":
        """Its entry in the settings."""
        return {"hooks": [{"type": "command", "command": command, "timeout": 30}]}

    def kind(self, event: "Json") -> str | None:
        return self.events.get(event["hook_event_name"])

    def ends_turn(self, entry: object) -> bool | None:
        """Whether a line of the transcript shows that the turn has ended, or that it goes on. None if neither."""
        return None

    def status(self, turn: "Json") -> str:
        """`idle` or `waiting`, if the agent has said so outside its transcript since the turn began."""
        return ""

    def call(self, event: "Json") -> "Json":
        return {"tool": event["tool_name"], "arguments": event.get("tool_input"), "call_id": event.get("tool_use_id")}

    def outcome(self, event: "Json") -> "Json":
        return {"result": event.get("tool_response")}

    def refuse(self, event: "Json", message: str) -> "Json":
        return _specific(event, permissionDecision="deny", permissionDecisionReason=message)

    def advise(self, event: "Json", message: str) -> "Json":
        return _specific(event, additionalContext=message)

    def end(self, event: "Json", reason: str) -> "Json":
        """Empty where this event cannot end the turn."""
        return {"continue": False, "stopReason": reason}


class ClaudeCodeFormat(HookFormat):
    events = {
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE,
        "PostToolUse": AFTER,
        "PostToolUseFailure": AFTER,
        "PostToolBatch": BATCH,
        "Stop": DONE,
        "StopFailure": DONE,
        "Notification": DONE,
        "SessionEnd": DONE,
    }
    settings = "CLAUDE_CONFIG_DIR", "~/.claude", "settings.json"
    reads_byte_order_marks = True

    def group(self, event: str, command: str) -> "Json":
        return ({"matcher": "idle_prompt"} if event == "Notification" else {}) | super().group(event, command)

    def kind(self, event: "Json") -> str | None:
        is_other_news = event["hook_event_name"] == "Notification" and event.get("notification_type") != "idle_prompt"
        return None if is_other_news else super().kind(event)

    def ends_turn(self, entry: object) -> bool | None:
        match entry:
            case {"isSidechain": True}:
                return None
            case {"type": "user", "message": {"content": [*_, {"text": str(text)}] | str(text)}}:
                return text.startswith("[Request interrupted by user")
            case {"type": "user" | "assistant"}:
                return False
        return None

    def status(self, turn: "Json") -> str:
        """An interrupt before the model's first word shows only in the file that it keeps for each process."""
        folder = os.path.normpath(os.path.join(turn["transcript_path"], "../../../sessions"))
        for name in os.listdir(folder):
            if name.endswith(".json"):
                with open(os.path.join(folder, name), "rb") as file:
                    said = json.load(file)
                if said.get("sessionId") == turn["session_id"] and said.get("statusUpdatedAt", 0) > turn["at"] * 1000:
                    return str(said.get("status"))
        return ""

    def outcome(self, event: "Json") -> "Json":
        if "error" in event:
            return {"error": event["error"] or True, "write_outcome": "unknown" if event.get("is_interrupt") else None}
        match event.get("tool_response"):
            case {"stdout": str(out), "stderr": str(errors), **rest} if "backgroundTaskId" not in rest:
                return {"result": out + errors}
            case {"type": "text", "file": {"content": str(content)}}:
                return {"result": content}
        return super().outcome(event)


class CodexFormat(HookFormat):
    events = {"UserPromptSubmit": PROMPT, "PreToolUse": BEFORE, "PostToolUse": AFTER, "Stop": DONE, "Interrupt": DONE}
    settings = "CODEX_HOME", "~/.codex", "hooks.json"

    def group(self, event: str, command: str) -> "Json":
        group = super().group(event, command)
        if event == "Interrupt":  # Codex allows it no longer
            group["hooks"][0]["timeout"] = 3
        return group

    def ends_turn(self, entry: object) -> bool | None:
        match entry:
            case {"type": "event_msg", "payload": {"type": "task_started" | "task_complete" | "turn_aborted" as what}}:
                return bool(what != "task_started")
            case {"type": "response_item"}:
                return False
        return None

    def call(self, event: "Json") -> "Json":
        call = super().call(event)
        match call:
            case {"tool": "Bash", "arguments": {"command": command}}:  # the model and the logs call it otherwise
                call.update(tool="exec_command", arguments={"cmd": command})
        return call

    def end(self, event: "Json", reason: str) -> "Json":
        # Before a tool, Codex takes `continue: false` as a broken hook and runs the tool. After it, it goes on.
        return super().end(event, reason) if event["hook_event_name"] == "UserPromptSubmit" else {}


class GeminiFormat(HookFormat):
    events = {"BeforeAgent": PROMPT, "BeforeTool": BEFORE, "AfterTool": AFTER, "AfterAgent": DONE, "SessionEnd": DONE}
    settings = "GEMINI_CLI_HOME", "~", ".gemini/settings.json"
    reads_comments = True

    def group(self, event: str, command: str) -> "Json":
        return {"hooks": [{"type": "command", "command": command, "timeout": 30_000}]}

    def ends_turn(self, entry: object) -> bool | None:
        match entry:
            case {"type": "info", "content": "Request cancelled."}:
                return True
            case {"type": "user", "content": [{"text": _}, *_]}:
                return False
        return None

    def outcome(self, event: "Json") -> "Json":
        response = event.get("tool_response") or {}
        result, error = response.get("llmContent"), (response.get("error") or {}).get("message")
        if event["tool_name"] == "run_shell_command" and isinstance(result, str):
            result = re.sub(r"\nProcess Group PGID: .*", "", result)  # new each time
            failed = re.search(r"\n(Exit Code: -?[1-9]\d*)", result)
            error = error or (failed and failed[1])
        return {"result": result, "error": error}

    def refuse(self, event: "Json", message: str) -> "Json":
        return {"decision": "deny", "reason": message}

    def advise(self, event: "Json", message: str) -> "Json":
        # Context is dropped from a call that failed, so there the error is replaced by itself and the advice.
        if error := (event.get("tool_response") or {}).get("error"):
            return self.refuse(event, f"{error.get('message', '')}\n\n{message}")
        return super().advise(event, message)


AGENTS = {"claude-code": ClaudeCodeFormat(), "gemini-cli": GeminiFormat(), "codex": CodexFormat()}


def _specific(event: "Json", **fields: str) -> "Json":
    return {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], **fields}}
