"""Turns arguments, results and text into the small digests that a Step carries."""

from tripcoil.detectors.content.digest import text_content, tool_content
from tripcoil.detectors.content.excerpts import excerpt
from tripcoil.detectors.content.hints import hands_off
from tripcoil.detectors.content.quotes import quote_call, quote_result
from tripcoil.detectors.content.records import Bulk, ErrorClass, Intent, TextContent, Tone, ToolContent
from tripcoil.detectors.content.signature import call_signature

__all__ = [
    "Bulk",
    "ErrorClass",
    "Intent",
    "TextContent",
    "Tone",
    "ToolContent",
    "call_signature",
    "excerpt",
    "hands_off",
    "quote_call",
    "quote_result",
    "text_content",
    "tool_content",
]
