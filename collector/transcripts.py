"""What a model call's messages tell: who spoke last, which tools ran, and which conversation it belongs to."""

import re
from itertools import islice

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from tripcoil.collector.dialects.base import Call
from tripcoil.collector.dialects.messages import Message, ToolRequest, ToolResult, Transcript
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.seen import is_unique

_MAX_TAIL = 256  # messages since the model last spoke
_MAX_HEAD = 64  # messages in which to look for the first tool call
# Text protocols hand a tool's result back in the user's role.
_NOT_A_PERSON = re.compile(rf"\s*({re.escape(MARKER)}|Observation:|<tool_res(ponse|ult)>|Call id: |For context:)")


class Thread(Struct, gc=False):
    """A conversation, known by its first tool call."""

    key: str
    is_unique: bool = True  # else an earlier conversation may have had this key
    opens: bool = False  # such a conversation starts with this call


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


def thread_of(call: Call) -> Thread | None:
    opening = ""
    for each in islice(call.inputs or (), _MAX_HEAD):
        if each.requests:
            return _thread(each, opening, opens=False)
        if each.role == "user":
            opening = opening or each.text
    if call.output and call.output.requests:
        return _thread(call.output, opening, opens=True)
    return None


def newest_key(call: Call) -> str:
    """The key that the conversation will have once a sliding window has dropped all before this call."""
    requests = call.output.requests if call.output else []
    return f"call:{requests[0].id}" if requests and is_unique(requests[0].id) else ""


def _thread(asking: Message, opening: str, opens: bool) -> Thread | None:
    request = asking.requests[0]
    if is_unique(request.id):
        return Thread(f"call:{request.id}")
    if not opening:
        return None
    return Thread(f"opening:{xxh3_64_hexdigest(f'{request.name}|{opening}'.encode(errors='replace'))}", False, opens)
