"""Some frameworks hand a tool's result back as text in the user's role, and some ask for the call in text too."""

import re

from tripcoil.detectors.envelopes import begins_like_a_failure, is_from_a_person
from tripcoil.gateway.apis.base import Call, arguments_of, obj, string

_CALL_ID = re.compile(r"^Call id: .*\n", re.MULTILINE)  # smolagents'; it would make every result look new
_LABELLED = re.compile(r"\s*(?:Observation:|<tool_res(?:ponse|ult)>)(.*?)(?:</tool_res\w+>\s*)?\Z", re.DOTALL)
_REACT = re.compile(r"^Action: *(\S.*)\n+Action Input:((?s:.*))", re.MULTILINE)
_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CODE = re.compile(r"(?:<code>|```\w*\n)(.*?)(?:</code>|```|\Z)", re.DOTALL)


def result_in(said: str) -> str | None:
    """For text in the user's role, where a tool's result is due."""
    if is_from_a_person(said) and not begins_like_a_failure(said):
        return None
    said = _CALL_ID.sub("", said.strip())
    return (labelled[1] if (labelled := _LABELLED.match(said)) else said).strip()


def call_in(reply: str) -> Call | None:
    """Without the thought before it, which is worded afresh each time."""
    if found := _REACT.search(reply):
        return Call("", found[1].strip(), arguments_of(found[2].strip()))
    if (found := _TAGGED.search(reply)) and (name := string((call := obj(arguments_of(found[1]))).get("name"))):
        return Call("", name, call.get("arguments"))
    return Call("", "code", {"code": found[1].strip()}) if (found := _CODE.search(reply)) else None
