"""What a scrubber or a length limit left behind equals nothing, and names nobody."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dialects.spans import chat, halts, sessions, steps_of, tool, user
from tripcoil.collector.unknown import is_hidden
from tripcoil.detectors.content import Bulk

PLACEHOLDERS = ["[Scrubbed due to 'auth']", "__REDACTED__", "[REDACTED]", "<redacted>", "[Filtered]", "****"]
PARTLY = ["mail <EMAIL_ADDRESS> now", "a long text...[truncated]", "a long text… [truncated 900 chars]"]
LICENCE = "Licensed under the Apache License, Version 2.0. " * 40


@pytest.mark.parametrize("hidden", PLACEHOLDERS + PARTLY)
def test_hidden_arguments_and_results_are_unknown(hidden):
    for wrap in (str, lambda each: {"path": each}, lambda each: [{"type": "text", "text": each}]):
        (step,) = steps_of(tool(1, {"gen_ai.tool.call.arguments": wrap(hidden)}, result=wrap(hidden)))
        assert (step.tool.call, step.tool.bulk) == ("", Bulk.UNKNOWN)


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        (lambda n: {"path": "[Scrubbed due to 'auth']"}, lambda n: "[Scrubbed due to 'auth']"),
        (lambda n: json.dumps({"text": LICENCE, "path": f"{n}.py"})[:90], lambda n: "ok"),
        (lambda n: {"job": "export"}, lambda n: f"{LICENCE} {n} of 30 are done"[:256]),
        (lambda n: {"job": "export"}, lambda n: f"{LICENCE} {n} of 30 are done"[:500] + "..."),
    ],
)
def test_calls_that_differ_only_where_they_are_hidden_are_no_loop(arguments, result):
    def run(arguments, result):
        for n in range(30):
            yield chat(n + 0.8, session="s", asks=f"call_a1b2c3d{n}", parent="a")
            yield tool(n + 1, {"gen_ai.tool.call.arguments": arguments(n)}, result=result(n), session="s", parent="a")

    assert not halts(*run(arguments, result))
    assert halts(*run(lambda n: {"path": "a.py"}, lambda n: "print(1)"))


@pytest.mark.parametrize(
    "content",
    [
        f"{LICENCE}\n... [120 lines truncated] ...",
        f"{LICENCE} token=[REDACTED] {LICENCE}.",
        "the value was truncated to an integer",
        "[1, 2, 3] is not a list of names, so it was not used",
        '{"id": 1}\n{"id": 2}\n{"id": 3}\n3 rows were found',
        '<input type="hidden"> ***bold***',
    ],
)
def test_what_the_tool_itself_left_out_is_still_content(content):
    assert not is_hidden(content)


def test_text_of_a_round_length_is_cut_only_if_the_exporter_cut_json_there_too():
    page = tool(1, result=LICENCE[:1000])
    limited = chat(2, inputs=json.dumps([user(LICENCE)])[:1000])
    assert steps_of(page, chat(2))[0].tool.bulk is not Bulk.UNKNOWN
    assert steps_of(page, limited)[0].tool.bulk is Bulk.UNKNOWN


@given(st.dictionaries(st.text("abc", min_size=1), st.text("xyz {}]", min_size=40), min_size=1), st.data())
def test_json_that_is_cut_anywhere_is_unknown(value, data):
    whole = json.dumps(value)
    assert is_hidden(whole[: data.draw(st.integers(32, len(whole) - 1))])
    assert not is_hidden(whole)


@pytest.mark.parametrize("hidden", [*PLACEHOLDERS, '"[REDACTED]"', "a***@example.com", "user-[MASKED]", "undefined"])
def test_a_placeholder_is_no_session_user_or_tenant(hidden):
    labels = {"user.id": hidden, "tripcoil.tenant": hidden}
    found = sessions(*(chat(1, labels, session=hidden, trace=f"t{n}") for n in range(8)))
    assert len(found) == 8
    assert {(step.user, step.tenant) for steps in found.values() for step in steps} == {("", "")}


def test_another_id_stands_in_for_a_scrubbed_one():
    assert steps_of(chat(1, {"session.id": "s"}, session=PLACEHOLDERS[0]))[0].session == "s"


def test_a_hidden_prompt_answer_or_error_is_not_digested():
    said = {"gen_ai.output.messages": [{"role": "assistant", "content": "__REDACTED__"}]}
    (model,) = steps_of(chat(1, said, inputs=[user("__REDACTED__")]))
    assert (model.prompt, model.said) == (None, None)
    hidden, unknown = (steps_of(tool(1, result=None, failed=True, status_message=each)) for each in ("[REDACTED]", ""))
    assert hidden[0].tool == unknown[0].tool
