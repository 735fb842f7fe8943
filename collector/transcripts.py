"""Reads prompts, tool calls, refusals and failures out of a call's messages and results."""

import re
from itertools import islice
from typing import Any

from tripcoil.collector.dialects.messages import ToolRequest, ToolResult, Transcript, plain
from tripcoil.collector.dialects.values import decoded, dig, text
from tripcoil.detectors.command import MARKER

_MAX_TAIL = 256  # messages since the model last spoke
# Text protocols hand a tool's result back in the user's role.
_NOT_A_PERSON = re.compile(rf"\s*({re.escape(MARKER)}|Observation:|<tool_res(ponse|ult)>|Call id: |For context:)")
_WRAPPING = 300  # characters that a framework may put before a refusal
_BEFORE_REFUSAL = re.compile(r"\W*|.*(error|exception|fail|blocked|paused|stopped|tripped|denied).*", re.IGNORECASE)
_FAILURE = re.compile(
    r"""\s*( \{\s*["']error["']\s*:\s*(?!null|none|false|["']{2})\S
           | traceback\ \(
           | (an\ |tool\ )?error(\ (occurred|executing|while|calling)\b|\s*:(?!\s*(0|none)\b))
           | [\w.]{1,80}(error|exception)[:(] )""",
    re.IGNORECASE | re.VERBOSE,
)


def prompt_of(inputs: Transcript) -> str:
    """What a person said that this call is the first to answer."""
    said: list[str] = []
    for each in islice(reversed(inputs), _MAX_TAIL):
        if each.results:  # in the middle of its work, a user's message is a framework's or a harness's reminder
            return ""
        if each.role == "user":
            if not _NOT_A_PERSON.match(each.text):
                said.append(each.text)
        elif each.role not in ("system", "developer") and (each.role != "tool" or each.text):
            break
    return "\n".join(reversed(said))


def tools_run(inputs: Transcript) -> list[tuple[ToolRequest, ToolResult]]:
    """The tool calls that were answered since the model last spoke. Earlier ones were in an earlier call's tail."""
    results: list[ToolResult] = []
    requests: list[ToolRequest] = []
    for each in islice(reversed(inputs), _MAX_TAIL):
        if each.role == "assistant":
            requests[:0] = each.requests
            if len(requests) >= len(results) or not each.requests:
                break
        elif requests:
            break
        results[:0] = each.results
    by_id = {result.id: result for result in results}
    if len(by_id) < len(results):  # a provider that gives calls no ids of their own answers them in order
        return list(zip(requests, results, strict=False))
    return [(request, by_id[request.id]) for request in requests if request.id in by_id]


def is_refusal(value: Any) -> bool:
    """tripcoil's marker comes first, after at most a framework's words for an error. Further in, it is only quoted."""
    if type(value) is dict:
        return any(type(each) is str and each.startswith(MARKER) for each in value.values())
    if type(value) is not str or (position := value.find(MARKER, 0, _WRAPPING)) < 0:
        return False
    if value[0] == "{" and type(structure := decoded(value)) is dict:
        return is_refusal(structure) or is_refusal(plain(structure.get("content")))
    return _BEFORE_REFUSAL.fullmatch(value[:position]) is not None


def is_mcp_error(result: Any) -> bool:
    if type(result) is str and "isError" not in result:
        return False
    return dig(decoded(result), "isError") is True


def begins_like_a_failure(result: Any) -> bool:
    """For a call with no span, whose result's first words are all there is to go by."""
    return _FAILURE.match(text(result)) is not None
