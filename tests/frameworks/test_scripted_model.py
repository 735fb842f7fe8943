"""The framework tests rely on the scripted model to refuse what a provider would."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from tests.frameworks.scripted_model import ScriptedModel, call

USER = {"role": "user", "content": "Find INV-7."}


def asks(*ids):
    calls = [{"id": id, "type": "function", "function": {"name": "fetch", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "tool_calls": calls}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": f"result of {id}"}


def post(model, path, **body):
    with urlopen(f"{model.url}/{path}", json.dumps({"model": "gpt-4o-mini", **body}).encode()) as response:
        return json.load(response)


def test_replies_in_order_and_records_requests():
    with ScriptedModel([[call("fetch", id="INV-7"), call("fetch", id="INV-8")], "Done."]) as model:
        asked = post(model, "chat/completions", messages=[USER])["choices"][0]["message"]
        first, second = (each["id"] for each in asked["tool_calls"])
        answer = post(model, "chat/completions", messages=[USER, asked, result(second), result(first)])
    assert answer["choices"][0]["message"]["content"] == "Done."
    assert [each.arguments for each in model.calls] == [{"id": "INV-7"}, {"id": "INV-8"}]
    assert model.requests[1].results == [f"result of {second}", f"result of {first}"]


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        ("chat/completions", {"messages": [USER, asks("a", "b"), result("a")]}, "have no result"),
        ("chat/completions", {"messages": [USER, asks("a"), USER, result("a")]}, "comes before the results"),
        ("chat/completions", {"messages": [USER, asks("a"), result("a"), result("a")]}, "not an open tool call"),
        ("chat/completions", {"messages": [USER, asks()]}, "empty array"),
        ("chat/completions", {"messages": [USER], "tool_choice": "required"}, "tool_choice"),
        (
            "responses",
            {"input": [{"type": "function_call", "name": "f", "arguments": "", "call_id": "a"}]},
            "no result",
        ),
    ],
)
def test_rejects_what_a_provider_would(path, body, complaint):
    with (
        pytest.raises(AssertionError, match=complaint),
        ScriptedModel(["Done."]) as model,
        pytest.raises(HTTPError, match="400"),
    ):
        post(model, path, **body)
