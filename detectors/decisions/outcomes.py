"""What became of a write. An error shows that it did not happen only if the tool or the policy says so."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from tripcoil.detectors.decisions.records import Outcome

NOT_COMMITTED = "[tripcoil: not committed]"  # in the error of a tool in another process, such as an MCP server
_CODE_KEYS = ("code", "type", "name", "status", "status_code")
_READ_UP_TO = 4000
_STATUS = re.compile(r"\d[\dx]{2}", re.IGNORECASE)
_LEADING_NAME = re.compile(r"^[\w.]+(?=:|$)")


def says_not_committed(error: str, arguments: object) -> bool:
    """An error that only quotes the words from its arguments says nothing."""
    return NOT_COMMITTED in error and NOT_COMMITTED not in repr(arguments)


def is_declared(declared: Iterable[str], message: str, codes: Collection[str]) -> bool:
    """Whether the policy's `not_committed` names the error. `codes` are its class names, its status and its code.

    One word, such as `CardError`, `402` or `4xx`, must be a code. Several words or a glob are found in the message.
    """
    for entry in declared:
        if _STATUS.fullmatch(entry):
            found = any(fnmatchcase(code, entry.lower().replace("x", "[0-9]")) for code in codes)
        elif " " in entry or "*" in entry or not entry.isascii():
            found = fnmatchcase(message[:_READ_UP_TO], f"*{entry.replace('[', '[[]')}*")
        else:
            found = entry in codes
        if found:
            return True
    return False


def codes_in(error: str) -> set[str]:
    """Of an error that came as text: the name that starts it, or the codes in its JSON."""
    codes = set(_LEADING_NAME.findall(error[:200]))
    with suppress(ValueError, RecursionError):
        fields = msgspec.json.decode(error, type=dict[str, object])
        for each in (fields, fields.get("error")):
            codes |= {str(each[key]) for key in _CODE_KEYS if key in each} if isinstance(each, dict) else {str(each)}
    return codes


def outcome_of(error: str | None, arguments: object, declared: Iterable[str]) -> Outcome:
    """For a write whose error, if it had one, came as text."""
    if error is None:
        return "committed"
    return (
        "failed" if says_not_committed(error, arguments) or is_declared(declared, error, codes_in(error)) else "unknown"
    )


def mcp_error(result: Any) -> str | None:
    """An MCP client returns a tool's error, and does not raise it."""
    fields = result if isinstance(result, dict) else getattr(result, "__dict__", {})
    if fields.get("isError", fields.get("is_error")) is not True:
        return None
    content = content if isinstance(content := fields.get("content"), list | tuple) else [{"text": content or ""}]
    parts = (part if isinstance(part, dict) else getattr(part, "__dict__", {}) for part in content)
    return "\n".join(str(part.get("text", "")) for part in parts)
