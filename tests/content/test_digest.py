import os
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.content.test_signature import JSON
from tripcoil.detectors.content import TextContent, Tone, ToolContent, text_content, tool_content
from tripcoil.detectors.content.arguments import arguments_excerpt
from tripcoil.detectors.content.words import split
from tripcoil.detectors.loops.figures import differ


def of(result, arguments=None, error=None):
    return tool_content("tool", arguments or {}, result, error)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("429 Too Many Requests", "rate_limit"),
        ("403: API rate limit exceeded", "rate_limit"),
        ("TimeoutError", "timeout"),
        ("Timed out after 25033 ms", "timeout"),
        ("503 Server Error: for url", "unavailable"),
        ("503: token service expired", "unavailable"),
        ("ConnectionRefusedError: [Errno 111]", "unavailable"),
        ("HTTPStatusError: Client error '401 Unauthorized'", "denied"),
        ("Invalid API key", "denied"),
        ("400 Bad Request: invalid id", "invalid"),
        ("400: timeout must be positive", "invalid"),
        ("HTTPError: 409 Client Error: Conflict", "invalid"),
        ("ValueError: no", "invalid"),
        ("card declined", "invalid"),
        ("No such file or directory", "not_found"),
        ("KeyError: 'total'", "other"),
        ("failed at line 503", "other"),
        ("", "other"),
    ],
)
def test_a_failure_has_a_class_from_its_message_or_its_result(error, kind):
    assert of(None, error=error).error_class == of("abc def", error=error).error_class == kind
    assert of(error, error="").error_class == kind


@pytest.mark.parametrize(
    ("error", "seconds"),
    [("429 Retry-After: 30", 30), ("try again in 2 minutes", 120), ('{"retry_after_ms": 1500}', 1.5), ("429", None)],
)
def test_retry_after(error, seconds):
    assert of(None, error=error).retry_after == seconds


@pytest.mark.parametrize(
    ("result", "error", "tone"),
    [
        ("Error: no table", None, Tone.FAILURE),
        ({"ok": True, "error": None}, None, Tone.DONE),
        ("20 passed, 0 failed", None, Tone.DONE),
        ({"rows": []}, None, Tone.EMPTY),
        ({"status": "queued"}, None, Tone.PENDING),
        ("not ready", "", Tone.PENDING),
        ("File does not exist. Note: your current working directory is /tmp/a.", "", Tone.FAILURE),
        ("something went wrong while processing the request", "", Tone.FAILURE),
        ("The result of running the tests: " + "fine " * 90, None, Tone.PLAIN),
        ({"status": "RUNNING", "log": "line " * 90}, None, Tone.PENDING),
        ("The capital is Oslo.", None, Tone.PLAIN),
    ],
)
def test_tone(result, error, tone):
    assert of(result, error=error).tone is tone


def test_noise_is_set_aside_and_data_is_not():
    first, again = of("ok at 12:00:01 in 4.1s, request_id=ab12cd34"), of("ok at 12:07:59 in 13s, request_id=99fe01bc")
    assert first.gist == again.gist
    assert not differ(first, again, set())
    assert of("14 left").outcome != of("13 left").outcome
    assert of("P7 is unknown", {"id": "P7"}).outcome == of("P8 is unknown", {"id": "P8"}).outcome
    assert of('"\\u597d"').gist != of('"\\u574f"').gist


class Unreadable:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


AWKWARD = {
    "huge": lambda: "a1 " * 3_500_000,
    "one word": lambda: "9" * 10_000_000,
    "unspaced": lambda: "语" * 3_000_000,
    "wide": lambda: {f"k{number}": number for number in range(200_000)},
    "deep": lambda: nested(100_000),
    "surrogates": lambda: {"\ud800": "\udfff"},
    "numbers": lambda: {1: float("nan"), 2: 10**5000, None: b"\xff"},
    "objects": lambda: {"a": object(), "b": {1, 2}},
    "unreadable": lambda: {"a": Unreadable()},
}


def assert_storable(content, kind):
    stored = msgspec.msgpack.encode(content)
    assert len(stored) < 1500
    assert msgspec.msgpack.decode(stored, type=kind) == content


@pytest.mark.parametrize("name", AWKWARD)
def test_any_value_gives_a_small_digest(name):
    value = AWKWARD[name]()
    assert_storable(tool_content("\ud800", value, value, None), ToolContent)
    assert_storable(tool_content("t", {"v": value}, value, value if isinstance(value, str) else ""), ToolContent)
    if isinstance(value, str):
        assert_storable(text_content(value), TextContent)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text(), JSON, JSON, st.none() | st.text(), st.text("0123456789:-.tms# \n{}\\u", max_size=500))
def test_any_json_gives_a_small_digest(tool, arguments, result, error, numeric):
    assert_storable(tool_content(tool, arguments, result, error), ToolContent)
    assert_storable(tool_content(tool, numeric, numeric, error), ToolContent)
    assert_storable(text_content(numeric + tool), TextContent)


def test_every_process_makes_the_same_digest():
    code = (
        "from tripcoil.detectors.content import *; t = 'a b c d 1 e ' * 60; "
        "print(tool_content('t', {'q': t[:99]}, t, None), text_content(t))"
    )
    made = {
        subprocess.run(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True
        ).stdout
        for seed in "12"
    }
    assert len(made) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It’s Order #W29—ÉTÉ", "it s order w29 été"),
        ("Нет данных, 404", "нет данных 404"),
        ("x没有结果。好y", "x 没有 有结 结果 好 y"),
    ],
)
def test_words_in_any_script(text, words):
    found = split(text.encode())
    assert found == [word for each in words.split() for word in split(each.encode())]
    assert len(set(found)) == len(words.split())
    assert [word.isalpha() for word in found] == [each.isalpha() for each in words.split()]


@pytest.mark.parametrize(
    ("error", "figures"),
    [
        ("bad value in row 12", (12,)),
        ("main.py:31 undefined name", (31,)),
        ("stopped with 40 files copied", (40,)),
        ("disk full at 75%", (75,)),
        ("3 problems and 1,200 warnings", (3, 1200)),
        ("no invoice 7", ()),
        ("refused", ()),
    ],
)
def test_a_failure_s_figures_leave_out_what_echoes_the_call(error, figures):
    assert of(None, {"id": 7}, error).figures == figures


@pytest.mark.parametrize("wrap", [dict, lambda arguments: {"tool": "stock", "arguments": arguments}])
def test_a_fresh_nonce_makes_another_call_but_no_other_subject(wrap):
    first, again, other = (
        of("none", wrap({"sku": sku, "nonce": nonce})) for sku, nonce in [("A1", "x"), ("A1", "y"), ("B2", "x")]
    )
    assert first.call != again.call
    assert (first.subject, first.terms) == (again.subject, again.terms)
    assert first.subject != other.subject
    assert of("set", wrap({"timeout": 5})).subject != of("set", wrap({"timeout": 9})).subject


@pytest.mark.parametrize(
    "arguments",
    [{"to": "ann@example.com", "n": 3}, {"password": "hunter2"}, {"id": "A-7", "body": "word " * 300}, "text", [1.5]],
)
def test_the_excerpt_alone_is_that_of_the_digest(arguments):
    assert arguments_excerpt("tool", arguments) == of(None, arguments).arguments_excerpt != ""
