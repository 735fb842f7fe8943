"""What a request's headers say of who sent it."""

import hashlib
import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

from msgspec import Struct

from tripcoil.detectors.session_key import clean_name

# Claude Code's, then Codex's in its two spellings.
_SESSIONS = ("x-tripcoil-session", "x-claude-code-session-id", "session-id", "session_id", "x-litellm-session-id")
_KEYS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_IN_BAGGAGE = re.compile(r"(?:^|,)\s*session\.id=([^,;]+)")
_TRACE = re.compile(r"\w\w-(?!0{32})([0-9a-f]{32})-")
_SALT = os.urandom(16)


class Identity(Struct, frozen=True):
    session: str = ""
    sub_agent: str = ""  # the id of a coding agent's sub-agent
    workflow: str = ""
    tenant: str = ""
    user: str = ""
    agent: str = ""
    trace: str = ""
    key: bytes = b""  # a salted hash, which keeps callers apart

    @classmethod
    def of(cls, headers: Mapping[str, str], workflow: str = "", key: str = "", session: str = "") -> "Identity":
        """The headers' names are in lower case, or the mapping ignores case."""

        def first(*names: str) -> str:
            return next((clean_name(value) for name in names if (value := headers.get(name))), "")

        baggage, trace = _IN_BAGGAGE.search(headers.get("baggage", "")), _TRACE.match(headers.get("traceparent", ""))
        thread = first("thread-id")
        keys = "\n".join([key, *(headers.get(name, "") for name in _KEYS)]).encode(errors="replace")
        return cls(
            first(*_SESSIONS) or clean_name(session or (baggage and unquote(baggage[1]))),
            first("x-claude-code-agent-id") or (thread if thread != first("session-id", "session_id") else ""),
            first("x-tripcoil-workflow") or workflow,
            first("x-tripcoil-tenant"),
            first("x-tripcoil-user"),
            first("x-tripcoil-agent"),
            trace[1] if trace else "",
            hashlib.blake2b(keys, digest_size=16, key=_SALT).digest(),
        )
