"""For the LiteLLM proxy: a stopped session's next model call is refused before it reaches a provider.

litellm_settings:
  callbacks: tripcoil.integrations.litellm.gateway
"""

import logging
import os
import time
from typing import Any

import aiohttp
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import ProxyException

from tripcoil.detectors.command import MARKER

Json = dict[str, Any]
TIMEOUT = 1.0  # seconds
RETRY_AFTER = 5.0  # seconds for which a server that did not answer is not asked again
MAX_CALL_IDS = 2000  # the newest
_CHAT_CALLS = ("completion", "acompletion", "responses", "aresponses", "anthropic_messages")
log = logging.getLogger(__name__)


class Gateway(CustomLogger):
    """`url` defaults to TRIPCOIL_URL, and `token` to TRIPCOIL_AGENT_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        super().__init__()
        self._url = (url or os.environ.get("TRIPCOIL_URL") or "http://127.0.0.1:4319").rstrip("/")
        token = (token or os.environ.get("TRIPCOIL_AGENT_TOKEN", "")).strip()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._client: aiohttp.ClientSession | None = None
        self._retry_at = 0.0

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str) -> Json:
        if (identity := _identity(data)) is None:
            return data
        transcript = _transcript(data) if call_type in _CHAT_CALLS else None
        answer = await self._answer(identity, transcript, data)
        if answer.get("action") in ("block", "pause", "stop"):
            raise _refusal(answer, call_type)
        if answer.get("message") and transcript:
            transcript.append({"role": "user", "content": answer["message"]})
        return data

    async def _answer(self, identity: Json, transcript: list[Json] | None, data: Json) -> Json:
        # A request that continues a stored response holds only the end of its transcript.
        call_ids = None if data.get("previous_response_id") else _call_ids(transcript or [])
        # Advice is taken only where there is a conversation to add it to.
        answer = await self._post("/v1/check", identity | {"transcript": call_ids, "obey": bool(transcript)})
        if answer.get("action") == "stop" and answer["command"]["scope"] == "turn" and (said := _prompt(transcript)):
            # A person has spoken again, and the traces will say so only after this call.
            return await self._post("/v1/report", identity | {"prompt": said, "obey": True})
        return answer

    async def _post(self, path: str, body: Json) -> Json:
        """Empty if the server does not answer, so that the call goes through."""
        if time.monotonic() < self._retry_at:
            return {}
        self._client = self._client or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT))
        try:
            async with self._client.post(self._url + path, json=body, headers=self._headers) as response:
                if 400 <= response.status < 500:  # one client's odd request must not turn off the checks for others
                    log.warning("tripcoil did not check a call: %s %r", response.status, await response.text())
                    return {}
                response.raise_for_status()
                return dict(await response.json())
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            self._retry_at = time.monotonic() + RETRY_AFTER
            warning = "tripcoil at %s does not answer (%r); calls pass unchecked for %g s"
            log.warning(warning, self._url, error, RETRY_AFTER)
            return {}


def _identity(data: Json) -> Json | None:
    """LiteLLM has already looked for a session id in the headers. With none, the session is the trace."""
    metadata = {**(data.get("metadata") or {}), **(data.get("litellm_metadata") or {})}
    headers = {name.lower(): value for name, value in (metadata.get("headers") or {}).items()}
    session = data.get("litellm_session_id") or metadata.get("session_id") or _trace_id(headers)
    if not session:
        return None
    labels = {name: headers.get(f"x-tripcoil-{name}") for name in ("workflow", "tenant", "user")}
    return {"session": str(session), **labels}


def _trace_id(headers: dict[str, str]) -> str:
    return "".join(headers.get("traceparent", "").split("-")[1:2])


def _transcript(data: Json) -> list[Json] | None:
    items = data.get("messages") or data.get("input")
    if isinstance(items, str):
        items = data["input"] = [{"role": "user", "content": items}]
    return items if isinstance(items, list) and all(isinstance(item, dict) for item in items) else None


def _call_ids(transcript: list[Json]) -> list[str]:
    """As Chat Completions, Responses and Messages spell them."""
    ids = [
        found
        for item in transcript
        for found in (item.get("tool_call_id"), item.get("call_id"), *(p.get("tool_use_id") for p in _parts(item)))
        if isinstance(found, str)
    ]
    return ids[-MAX_CALL_IDS:]


def _prompt(transcript: list[Json] | None) -> str:
    """What a person said, if the transcript ends with that."""
    spoken = [item for item in transcript or [] if item.get("role") not in ("system", "developer")]
    if not spoken or spoken[-1].get("role") != "user":
        return ""
    content = spoken[-1].get("content")
    texts = [content] if isinstance(content, str) else [part.get("text") for part in _parts(spoken[-1])]
    return " ".join(text for text in texts if isinstance(text, str) and not text.startswith((MARKER, "<system-")))


def _parts(item: Json) -> list[Json]:
    content = item.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _refusal(answer: Json, call_type: str) -> Exception:
    # Codex retries everything but 400, which Claude Code tries again in other forms.
    status = 402 if call_type == "anthropic_messages" else 400
    action, command = answer["action"], answer["command"]
    headers = {"x-should-retry": "false", "x-tripcoil-action": action, "x-tripcoil-command": command["id"]}
    message = f"{MARKER} Refused by {action} ({command['rule']}): {answer['reason']}"
    refusal: Exception = ProxyException(message, f"tripcoil_{action}", None, status, headers)
    return refusal


gateway = Gateway()
