import msgspec
import pytest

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
