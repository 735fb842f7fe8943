"""How each coding agent words its events, and the answers that it understands. None of them grants a permission."""

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tripcoil.hook.client import Json

PROMPT, BEFORE, AFTER, BATCH, DONE = "prompt", "before", "after", "batch", "done"


class HookFormat:
    events: dict[str, str]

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
    }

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
    events = {"UserPromptSubmit": PROMPT, "PreToolUse": BEFORE, "PostToolUse": AFTER, "Stop": DONE}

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
    events = {"BeforeAgent": PROMPT, "BeforeTool": BEFORE, "AfterTool": AFTER, "AfterAgent": DONE}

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
