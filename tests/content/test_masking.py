import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.content.shapes import SHAPES, filled
from tripcoil.detectors.content import excerpt, text_content, tool_content

# Put together here, so that no scanner takes this file for a leak.
KEY = "sk-" + "proj-Zq81LmXw02NbVc47TyUi"
PLANTED = [
    (f"use {KEY} now", "Zq81"),
    ("Authorization: Bearer abcdefgh", "abcdefgh"),
    ("password=hunter2&user=ann", "hunter2"),
    ('{"clientSecret": "correct horse battery"}', "horse"),
    ("my password is swordfish", "swordfish"),
    ("export DB_PASS='two words'", "words"),
    ("mysql -u root -pswordfish shop", "swordfish"),
    ("deploy --api-key swordfish", "swordfish"),
    ("curl -u ann:swordfish https://x.example", "swordfish"),
    ("postgres://ann:swordfish@db/shop", "swordfish"),
    ("write to ann.lee+x@example.co.uk", "ann.lee"),
    ("to=ann%40example.com", "ann"),
    ("card 4111 1111 1111 1111 please", "1111"),
    ("card 4111-1111-1111-1111", "1111"),
    ("378282246310005", "822463"),
    ("AKIA" + "IOSFODNN7EXAMPLE", "IOSFOD"),
    ("wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY", "K7MDENG"),
    ("ghp_" + "a" * 36, "aaaaaa"),
    ("eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.c2lnbmF0dXJl", "c2lnbm"),
    ("-----BEGIN " + "PRIVATE KEY-----\nMIIEvQIBADANBg", "MIIEv"),
    ("9f86d081884c7d659a2feaa0c55ad015", "884c7d"),
]


@pytest.mark.parametrize(("text", "secret"), PLANTED)
def test_no_planted_secret_survives_wherever_it_is_cut(text, secret):
    for padding in range(0, 125, 3):
        padded = f"{'so ' * (padding // 3)}{text} and so on"
        kept = [
            tool_content("t", {"q": padded}, padded, padded),
            tool_content("t", {"q": {"deep": [padded]}}, {"error": padded}, ""),
            tool_content("t", padded, None, padded),
            text_content(padded),
        ]
        assert secret.encode() not in msgspec.msgpack.encode(kept)


@pytest.mark.parametrize(
    "value", ["two words", ["a", "swordfish"], {"v": "swordfish"}, 'say "swordfish"', "a,swordfish"]
)
def test_the_whole_value_of_a_secret_parameter_is_masked(value):
    assert tool_content("t", {"api_token": value, "id": 7}, None, None).arguments_excerpt.startswith("api_token=***")
    assert "swordfish" not in tool_content("t", {"api_token": value}, None, None).arguments_excerpt


@pytest.mark.parametrize(
    "text",
    [
        "id=INV-7",
        "reservation_id=3RK2T9",
        "basic economy",
        "pytest -q tests/test_checkpointing.py",
        "SELECT name FROM people",
        "2026-05-04T12:00:08Z",
        "你好",
    ],
)
def test_ordinary_text_is_left_readable(text):
    assert excerpt(text) == text


def test_an_excerpt_is_one_short_printable_line():
    shown = excerpt("a\n\x1b[31mb\u202e\ud800 " + "word " * 100)
    assert shown.startswith("a ?[31mb?? word")
    assert len(shown) <= 122


def test_excerpts_can_be_turned_off():
    kept = [
        tool_content("t", {"q": "private"}, "private", "private", excerpts=False),
        text_content("private", excerpts=False),
    ]
    assert b"private" not in msgspec.msgpack.encode(kept)


@pytest.mark.parametrize(("tool", "arguments", "value"), SHAPES, ids=lambda each: str(each)[:50])
def test_a_private_value_is_kept_neither_from_the_call_nor_from_its_echo(tool, arguments, value):
    content = tool_content(tool, filled(arguments, value), None, f"HTTP 403: {value} was rejected")
    assert value[-5:].encode() not in msgspec.msgpack.encode(content)
    assert content.result_excerpt.startswith("HTTP 403")


def test_a_result_that_names_a_secret_keeps_only_its_stock_words():
    assert tool_content("t", {"id": 7}, None, "swordfish is the wrong password").result_excerpt == (
        "… is the wrong password"
    )


def test_a_secret_named_late_hides_a_result_or_a_message():
    text = f"swordfish {'and so on ' * 90} is the password"
    assert b"swordfish" not in msgspec.msgpack.encode([tool_content("t", {"id": 7}, None, text), text_content(text)])


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("press_key", {"key": "ArrowRight"}),
        ("computer", {"action": "key", "text": "Return"}),
        ("refund", {"note": "Day pass was charged twice"}),
        ("get", {"key": "PROJ-1234", "sort_key": "name", "max_tokens": 100, "page_token": "abc"}),
        ("get", {"bucket": "b", "key": "reports/q3.csv", "author": "ann"}),
        ("pin_message", {"action": "pin", "status": "pass", "text": "Secret Santa is on"}),
        ("search", {"q": "the secretary lost her boarding pass and the key is under the mat"}),
        ("search", {"q": "password reset page for my iPhone", "since": "2026-05-04"}),
        ("search", {"q": "cookie recipe with a secret ingredient for a birthday"}),
        ("get", {"monkey": "a", "bypass": "b", "hotkey": "c", "sortkey": "d", "q": "whiskey", "key_points": "e"}),
        ("get", {"package": "react@18.2.0", "path": "img/logo@2x.png", "image": "app:v1@sha256:1a"}),
        ("get", {"order_id": "112-3456789-1234567", "q": "CVE-2024-123456", "url": "https://x.example/a?code=US"}),
        ("shell", {"command": "DEBUG=1 NODE_ENV=production PYTHONPATH=src/app make", "cwd": "pkg/k8s/v1beta1/types"}),
        ("get", {"order": "#EBD12345", "item": "B08MT4FDZQ", "customer": "cus_9s6XKzkN", "at": "9fceb02d"}),
        ("get", {"url": "https://x.example/search?q=cats&page=2"}),
        ("shell", {"command": "pwd", "cwd": "src/auth/token.py"}),
        ("shell", {"command": "mkdir -p out; find . -print; ping 192.168.10.200"}),
        ("pay", {"order_id": "1234567890123", "id": "3f2b8c1e-9d4a-4e6b-8a57-0c1d2e3f4a5b", "sum": "59.380999999"}),
    ],
    ids=str,
)
def test_ordinary_calls_are_left_readable(tool, arguments):
    content = tool_content(tool, arguments, None, "Day pass was charged twice")
    assert all(str(value) in content.arguments_excerpt for value in arguments.values())
    assert content.result_excerpt == "Day pass was charged twice"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data())
def test_a_secret_is_known_in_any_case_with_any_separator_at_any_depth(data):
    words = data.draw(st.sampled_from(["db password", "api key", "client secret 2", "user pin", "security code"]))
    case = data.draw(st.sampled_from([str.lower, str.upper, str.title]))
    name = data.draw(st.sampled_from(["_", "-", ".", *[""] * (case is str.title)])).join(map(case, words.split()))
    value = data.draw(st.sampled_from([{name: "x"}, {"name": name}, [name, "x"], f"<{name}>x</{name}>", f"{name}=x"]))
    for wrap in data.draw(st.lists(st.sampled_from([json.dumps, lambda v: [v], lambda v: {"k": v}]), max_size=3)):
        value = wrap(value)
    content = tool_content("t", {"a": "swordfish", "z": value}, "swordfish", None)
    assert b"swordfish" not in msgspec.msgpack.encode(content)
