"""Reads prompts and tool calls out of a model call's messages."""

from itertools import islice

from tripcoil.collector.dialects.messages import ToolRequest, ToolResult, Transcript
from tripcoil.detectors.envelopes import is_from_a_person

_MAX_TAIL = 256  # messages since the model last spoke


def prompt_of(inputs: Transcript) -> str:
    """What a person said that this call is the first to answer."""
    said: list[str] = []
    for each in islice(reversed(inputs), _MAX_TAIL):
        if each.results:  # in the middle of its work, a user's message is a framework's or a harness's reminder
            return ""
        if each.role == "user":
            if is_from_a_person(each.text):
                said.append(each.text)
        elif each.role not in ("system", "developer") and (each.role != "tool" or each.text):
            break
    return "\n".join(reversed(said))


def tools_run(inputs: Transcript) -> list[tuple[ToolRequest, ToolResult]]:
    """The tool calls that were answered since the model last spoke. Earlier ones were in an earlier call's tail.

    Where the messages leave out what the model asked for, the requests have no name.
    """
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
    if not requests:
        return [(ToolRequest(result.id, "", None), result) for result in results if result.id]
    by_id = {result.id: result for result in results}
    # Some providers give calls no ids, and some instrumentations record another id for a call than for its result.
    if len(by_id) < len(results) or (len(requests) == len(results) and all(each.id not in by_id for each in requests)):
        return list(zip(requests, results, strict=False))
    return [(request, by_id[request.id]) for request in requests if request.id in by_id]
