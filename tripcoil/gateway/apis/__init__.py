"""The model APIs that the gateway reads, one a module. base.py says what each must do."""

import re

from tripcoil.gateway.apis.base import Api
from tripcoil.gateway.apis.chat import ChatCompletions
from tripcoil.gateway.apis.gemini import Gemini
from tripcoil.gateway.apis.messages import Messages
from tripcoil.gateway.apis.responses import Responses

__all__ = ["Api", "ChatCompletions", "Gemini", "Messages", "Responses", "api_at"]

# By how a path ends, since Azure, Vertex AI and compatible servers begin it in their own ways.
_PATHS: list[tuple[re.Pattern[str], type[Api]]] = [
    (re.compile(r"/chat/completions/?$"), ChatCompletions),
    (re.compile(r"/responses/?$"), Responses),
    (re.compile(r"/v1/messages/?$|/anthropic/models/[^/]+(?<!count-tokens):(streamR|r)awPredict$"), Messages),
    (re.compile(r":(streamG|g)enerateContent$"), Gemini),
]


def api_at(path: str) -> type[Api] | None:
    return next((api for pattern, api in _PATHS if pattern.search(path)), None)
