"""What commands quote, and what is left of a prompt."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.content.shapes import SHAPES, filled
from tests.loops.story import Played, Story
from tripcoil.detectors.content import quote_call, quote_result, tool_content

PROMPT = "I am Maria Gonzalez of 12 Elm Street, and I have lupus"
TYPED = [b"maria", b"gonzalez", b"elm s", b"lupus"]


def quoted(tool, arguments):
    return quote_call(tool, tool_content(tool, arguments, None, None).arguments_excerpt)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ({"id": "INV-7"}, "t(id=INV-7)"),
        ({"key": "ArrowRight"}, "t(key=ArrowRight)"),
        ({"orderId": 48213, "note": "she called, id=7", "amount": 49.9}, "t(orderId=48213, note=…, amount=49.9)"),
        ({"name": "Maria", "zip": 94107, "text": "hunter2", "code": 123}, "t(name=…, zip=…, text=…, code=…)"),
        ({"path": "src/app.py", "lines": [1, 9], "all": True}, "t(path=src/app.py, lines=…, all=true)"),
        ({"command": "grep -r Maria ."}, 't(command="grep …")'),
        ({"url": "https://x.example/?q=lupus", "to": "ann@example.com"}, "t(url=https://x.example/…)"),
        ({"url": "https://x.example/r/kqzvxwpt", "endpoint": "/r/kq"}, "t(url=https://x.example/…, endpoint=…)"),
        ({"path": "/t/Zk8Qp2", "file": "https://x.example/r/kq", "dir": "/join/839201"}, "t(path=…, file=…, dir=…)"),
        ({"id": "INV-7", "password": "x"}, "t"),
        ("Maria has lupus", "t"),
    ],
    ids=str,
)
def test_ids_are_quoted_and_free_values_are_not(arguments, shown):
    assert quoted("t", arguments) == shown


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ("503 Service Unavailable", "503 Service Unavailable"),
        ("KeyError: no patient 'Maria' at 412 Elm Street was found", "KeyError no … at … was found"),
        ('{"status":404,"error":"lupus not found"}', "status 404 error … not found"),
    ],
)
def test_a_result_is_quoted_by_its_stock_words(result, shown):
    assert quote_result(result) == shown


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*"\"'[]{}=, \n\\", ", ", "lupus", "id", "q="])).map("".join), max_size=4))
def test_no_punctuation_makes_a_free_word_quotable(values):
    assert "lupus" not in quoted("t", dict(zip("abcd", [f"{value} lupus" for value in values], strict=False)))


def test_nothing_is_quoted_from_a_call_that_holds_a_secret():
    for tool, arguments, value in SHAPES:
        story = Story()
        for _ in range(3):
            story.call(tool, filled(arguments, value), f"{value} was rejected", failed=True)
        commands = Played(story.steps).commands
        assert commands
        assert value[-5:].encode() not in msgspec.json.encode(commands)


def repeat(story):
    story.call("open", {"path": "maria/lupus.pdf", "id": "gonzalez7"}, "Maria Gonzalez is unknown", failed=True)


def cycle(story):
    story.call("find", {"name": "Maria"}, "Gonzalez")
    story.call("check", {"diagnosis": "lupus"}, "Elm Street")


def monologue(story):
    story.say("Maria, I will look into the lupus right now.")


def duplicate_effect(story):
    story.call("send_note", {"text": "Maria Gonzalez needs a doctor soon"}, f"sent to Maria, id M-{len(story.steps)}")


@pytest.mark.parametrize("step", [repeat, cycle, monologue, duplicate_effect])
def test_commands_quote_nothing_that_a_person_typed(step):
    story = Story()
    story.user(PROMPT)
    for _ in range(8):
        step(story)
    commands = Played(story.steps).commands
    assert step.__name__ in {command.rule for command in commands}
    assert [word for word in TYPED if word in msgspec.json.encode(commands).lower()] == []


def test_a_copy_of_a_short_prompt_is_not_kept():
    story = Story()
    story.user(PROMPT)
    story.call("search", {"query": PROMPT, "page": 2}, f"No results for {PROMPT}", saying=f"You said: {PROMPT}")
    Played(story.steps)
    model, tool = story.steps
    assert (tool.tool.arguments_excerpt, model.said.excerpt) == ("query=…, page=2", "…")
    assert "lupus" not in tool.tool.result_excerpt
