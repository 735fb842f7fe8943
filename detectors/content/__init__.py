"""Turns arguments, results and text into the small digests that a Step carries."""

import hashlib
from enum import StrEnum

import msgspec
from msgspec import Struct


class ErrorClass(StrEnum):
    NONE = ""
    RATE_LIMIT = "rate_limit"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"  # 5xx, or no connection
    DENIED = "denied"
    INVALID = "invalid"  # the caller's arguments
    NOT_FOUND = "not_found"
    OTHER = "other"


class ToolContent(Struct, array_like=True, gc=False):
    call: str = ""  # empty when the arguments are unknown
    arguments_excerpt: str = ""
    result_excerpt: str = ""
    error_class: ErrorClass = ErrorClass.NONE
    retry_after: float | None = None


class TextContent(Struct, array_like=True, gc=False):
    excerpt: str = ""


def call_signature(tool: str, arguments: object) -> str:
    canonical = msgspec.json.encode([tool, arguments], order="sorted", enc_hook=str)
    return hashlib.sha256(canonical).hexdigest()[:16]


def tool_content(
    tool: str, arguments: object | None, result: object | None, error: str | None, *, excerpts: bool = True
) -> ToolContent:
    """`arguments` is decoded JSON and `result` text or decoded JSON; None is unknown.

    `error` is None for a success, else whatever is known of the failure's type and message, perhaps "".
    """
    call = "" if arguments is None else call_signature(tool, arguments)
    return ToolContent(call, error_class=ErrorClass.NONE if error is None else ErrorClass.OTHER)


def text_content(text: str, *, excerpts: bool = True) -> TextContent:
    return TextContent()
