"""For the LiteLLM proxy: reads each request's transcript as the gateway does, and refuses a stopped agent's.

litellm_settings:
  callbacks: tripcoil.integrations.litellm.gateway
"""

import asyncio
import json
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import ProxyException

from tripcoil.detectors.command import MARKER, Command
from tripcoil.gateway.answer import command_headers
from tripcoil.gateway.apis import ChatCompletions, Gemini, Messages, Responses, api_at
from tripcoil.gateway.apis.base import Api, Json, decode, obj, repaired, string
from tripcoil.gateway.calls import ProxiedModelCall, UpstreamError
from tripcoil.gateway.conversation import Conversation
from tripcoil.gateway.conversations import Conversations
from tripcoil.gateway.identity import Identity
from tripcoil.gateway.request import FIELDS, ModelRequest
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Tripped

MAX_OPEN = 2000  # calls whose end LiteLLM has not logged
LOGGED_WITHIN = 2.0  # seconds; LiteLLM logs a call in the background, so the agent's next may come first
NEVER_LOGGED = 60.0  # seconds more, after which it is charged an estimate
_APIS: dict[str, type[Api]] = {  # by the type of call
    **dict.fromkeys(["completion", "acompletion"], ChatCompletions),
    **dict.fromkeys(["responses", "aresponses"], Responses),
    **dict.fromkeys(["anthropic_messages"], Messages),
    **dict.fromkeys(["agenerate_content", "agenerate_content_stream"], Gemini),
}
_REPLIES: dict[str, type[Api]] = {"choices": ChatCompletions, "output": Responses, "candidates": Gemini}


class _Open(NamedTuple):
    conversation: Conversation
    request: ModelRequest
    call: ProxiedModelCall
    logged: asyncio.Event


class Gateway(CustomLogger):
    """`url` defaults to TRIPCOIL_URL, and `token` to TRIPCOIL_AGENT_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        super().__init__()
        self._url, self._token = url or os.environ.get("TRIPCOIL_URL") or "http://127.0.0.1:4319", token
        self._open: dict[str, _Open] = {}

    @cached_property
    def _conversations(self) -> Conversations:
        return Conversations(Guard(self._url, token=self._token))

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str) -> Json:
        path, headers = _received(data)
        api = _APIS.get(call_type) or api_at(path)
        fields = {key: data[key] for key in (FIELDS if api else ["model"]) if key in data}
        request = ModelRequest(api or ChatCompletions, path, _encoded(fields))
        session = data.get("litellm_session_id") or obj(data.get("metadata")).get("session_id") or ""
        identity = Identity.of(headers, key=string(getattr(user_api_key_dict, "api_key", "")), session=str(session))
        conversation, is_compacted = self._conversations.find(request, identity)
        for id, earlier in [each for each in self._open.items() if each[1].conversation is conversation]:
            try:
                await asyncio.wait_for(earlier.logged.wait(), LOGGED_WITHIN)
            except TimeoutError:  # its client may have hung up, so no other call waits for it
                earlier.logged.set()
                asyncio.get_running_loop().call_later(NEVER_LOGGED, self._end, id, {}, UpstreamError("cut short"))
        await self._conversations.follow(conversation, request, identity, is_compacted)
        try:
            call = await conversation.begin_call(request, "")
        except Tripped as refusal:
            conversation.stops_told += 2  # it has had an error, so whoever speaks next is a person
            raise _refusal(refusal.command, request.api) from None
        self._open[_call_id(data)] = _Open(conversation, request, call, asyncio.Event())
        if len(self._open) > MAX_OPEN:
            self._end(next(iter(self._open)), {}, UpstreamError("cut short"))
        if call.advice:
            conversation.edits.advise(request, call.advice)
        items, follows = conversation.edits.apply(request)
        _, body = request.changed(items, follows, call.model, call.offers if call.drops_tools else None)
        if body is not request.body:
            for key in fields:
                del data[key]
            data |= decode(body)
        return data

    async def async_log_success_event(self, kwargs: Json, response_obj: Any, start_time: Any, end_time: Any) -> None:
        response = getattr(response_obj, "response", response_obj)  # the last event of a Responses stream holds it
        body = _dumped(response)
        if usage := _dumped(getattr(response, "usage", None)):  # which may not be of the type that its field declares
            body["usage"] = usage
        self._end(_call_id(kwargs), body, None, obj(kwargs.get("standard_logging_object")))

    async def async_post_call_failure_hook(
        self, request_data: Json, original_exception: Exception, user_api_key_dict: Any, traceback_str: Any = None
    ) -> None:
        self._end(_call_id(request_data), {}, original_exception)

    def _end(self, call_id: str, body: Json, error: Exception | None, logged: Json | None = None) -> None:
        if (open := self._open.pop(call_id, None)) is None:
            return
        conversation, request, call, _ = open
        reply = next((api for key, api in _REPLIES.items() if key in body), Messages)(request.model)
        reply.load(obj(decode(_encoded(body))))
        counts = {key: count for key in ("prompt_tokens", "completion_tokens") if (count := obj(logged).get(key))}
        if usage := reply.usage or counts:
            reply.usage, reply.done = usage | {"cost": obj(logged).get("response_cost") or None}, True  # 0: no price
        conversation.end_call(call, reply, error)
        if error is None:
            self._conversations.answered(conversation, request, "".join(reply.text), reply.calls, reply.id)
        open.logged.set()


def _received(data: Json) -> tuple[str, Mapping[str, str]]:
    """The path and headers. On a pass-through route LiteLLM gives a hook neither, but its handler has them."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "pass_through_request":
        frame = frame.f_back
    if request := frame and frame.f_locals.get("request"):
        return request.url.path, request.headers
    headers = obj((obj(data.get("metadata")) | obj(data.get("litellm_metadata"))).get("headers"))
    headers = headers or obj(obj(data.get("proxy_server_request")).get("headers"))
    return "", {name.lower(): string(value) for name, value in headers.items()}


def _call_id(data: Json) -> str:
    return string(data.get("litellm_call_id") or getattr(data.get("litellm_logging_obj"), "litellm_call_id", ""))


def _dumped(value: Any) -> Json:
    return obj(value.model_dump(by_alias=True, warnings=False) if hasattr(value, "model_dump") else value)


def _encoded(value: Json) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=str)
    except UnicodeError:
        return repaired(json.dumps(value, default=str))


def _refusal(command: Command, api: type[Api]) -> Exception:
    message = f"{MARKER} Refused by {command.action} ({command.rule}): {command.reason}"
    headers = command_headers(command) | {"x-should-retry": "false"}
    refusal: Exception = ProxyException(message, f"tripcoil_{command.action}", None, api.REFUSED, headers)
    return refusal


gateway = Gateway()
