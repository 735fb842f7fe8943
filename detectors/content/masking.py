"""Short excerpts for people, with secrets, e-mail addresses and card numbers masked."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import accumulate, cycle
from typing import Any

import msgspec

from tripcoil.detectors.content.clues import Finder, finder_of
from tripcoil.detectors.content.sensitive import Span, describes_secret, holds_secret, name_parts, secrets_in, word_set
from tripcoil.detectors.content.words import count_digits

EXCERPT_LENGTH = 120
MASK = "***"

_NAME = (
    r"(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key|credential|auth(?:orization)?|cookie|session_?id"
    r"|signature|(?<![a-z])(?:sig|pin|otp|cv[vc]|ssn|pw))"
)
_VALUE = r"""(?:\\?"(?:\\.|[^"])*"?|'[^']*'?|\[[^\]]*\]?|\{[^}]*\}?|(?:(?:bearer|basic|token)\s+)?[^\s&]+)"""
_IS = r"""(?:\\?["']?\s*(?:=>|[:=])\s*|\s+(?:is|was)\s+|\s+(?=\S*\d))"""
# Each pattern's first group is kept and the rest is masked. The lookahead of `_NAMED` only saves time.
_NAMED = rf"(?=[abckopst])({_NAME}s?{_IS}|bearer\s+|basic\s+(?=\S*[\d=])){_VALUE}"
_OPTION = rf"(-(?:-[\w-]{{0,24}}{_NAME}\s+|(?<!\S-)(?:u|-user)\s*(?=\S+:)|(?<!\S-)p(?=\S)|(?<=sshpass -)p\s+)){_VALUE}"
_ADDRESS = r"(://)[^\s/]+(?=@)|(?<![\w.+-])[\w.+-]+(?:@|%40)[\w-]+(?:\.[\w-]+)+"
_CARD = r"()\d(?<!\d\d)(?:[ -]?\d){12,18}(?!\d)"
_PREFIXED = r"()(?:-----BEGIN.*|\b(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AKIA|ASIA|AIza|eyJ)\S{8,})"
# Whatever a pattern matches holds one of its clues, in lower case.
_OPTION_CLUES, _ADDRESS_CLUES = "--| -p| -u", "@|%40"
_NAME_CLUES = "pass|pw|secret|token|key|cred|auth|cookie|session|sig|pin|otp|cv|ssn|bearer|basic"
_PREFIX_CLUES = "-begin|sk-|sk_|pk-|pk_|rk-|rk_|ghp_|gho_|ghu_|ghs_|ghr_|github_|glpat|xox|hf_|akia|asia|aiza|eyj"
_has_a_clue = finder_of(_OPTION_CLUES, _NAME_CLUES, _ADDRESS_CLUES, _PREFIX_CLUES)
_CARD_DIGITS = 13

_RUN = re.compile(r"[A-Za-z0-9+/_-]{20,}")  # that may be a random key
_SHORTEST_RUN = "a" * 20
_TO_RUNS = bytes(ord("a" if _RUN.match(chr(byte) * 20) else " ") for byte in range(256))
_RANDOM_FROM = 4  # turns
_SHAPES = bytes.maketrans(
    b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", b"a" * 26 + b"A" * 26 + b"0" * 10
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORD_CHARACTERS = "".join(chr(code) for code in range(33, 127) if chr(code) not in "\"',(){}[]<>")


def excerpt(text: str) -> str:
    """The start of `text` on one line, masked."""
    start = text[: EXCERPT_LENGTH + 1]
    if not start.isprintable() or "  " in start:
        start = " ".join(start.split())
        if not start.isprintable():
            start = _UNPRINTABLE.sub("?", start)
    if len(text) <= EXCERPT_LENGTH:
        return mask(start)
    # Half a secret no longer looks like one, so the word at the cut goes, and any groups of digits before it.
    return mask(start.rstrip(_WORD_CHARACTERS).rstrip("0123456789 -")) + "…"


def mask(text: str) -> str:
    lower = text.lower().encode("utf-8", "replace")
    if _has_a_clue(lower) or _has_digits_for_a_card(lower):
        for pattern, may_match in _patterns():
            if may_match(lower):
                text = pattern.sub(_kept_and_mask, text)
    if _SHORTEST_RUN in lower.translate(_TO_RUNS).decode() and _turns(text) >= _RANDOM_FROM:
        text = _RUN.sub(_masked_if_random, text)
    return text


@cache
def _patterns() -> list[tuple[re.Pattern[str], Finder]]:
    """In order, each with a quick test of the text in lower case. They are slow to compile, and seldom needed."""
    return [
        (re.compile(_OPTION, re.IGNORECASE), finder_of(_OPTION_CLUES)),
        (re.compile(_NAMED, re.IGNORECASE), finder_of(_NAME_CLUES)),
        (re.compile(_ADDRESS, re.IGNORECASE), finder_of(_ADDRESS_CLUES)),
        (re.compile(_CARD), _has_digits_for_a_card),
        (re.compile(_PREFIXED), finder_of(_PREFIX_CLUES)),
    ]


def _has_digits_for_a_card(text: bytes) -> bool:
    return count_digits(text) >= _CARD_DIGITS


def _kept_and_mask(found: re.Match[str]) -> str:
    return (found[1] or "") + MASK


def _turns(text: str) -> int:
    """Places where a digit meets a letter, or a capital follows a small letter: random keys are full of them."""
    shape = text.encode("utf-8", "replace").translate(_SHAPES)
    return shape.count(b"0a") + shape.count(b"a0") + shape.count(b"0A") + shape.count(b"A0") + shape.count(b"aA")


def _masked_if_random(found: re.Match[str]) -> str:
    turns = _turns(found[0])
    return MASK if turns >= _RANDOM_FROM and 8 * turns >= len(found[0]) else found[0]


_NAMING_KEYS = word_set("name key field label header selector id param parameter variable var type path element")
_VALUE_KEYS = word_set("value values text val content data input keys string")
_ID_WORDS = word_set(
    "id ids uuid order orders invoice ref reference tracking transaction txn account iban sku ean gtin isbn imei "
    "serial ticket phone mobile tel amount total time timestamp ts at"
)
_CARD_WORDS = word_set("card cc pan ccn cardnumber creditcard visa mastercard amex")
_CARD_NUMBER = re.compile(r"(?<![\w.+-])[2-6]\d{3}(?:\d{9,15}|([ -])\d{4,6}\1\d{4,5}(?:\1\d{1,4})?)(?![\w-]|\.\d)")
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3}\b)?")
_INSERT = re.compile(r"\(([\w\s,\"`]{1,2000})\)\s*values\s*((?:\((?:'[^']*'|[^()'])*\)[\s,]*)+)", re.IGNORECASE)
_SQL_VALUE = re.compile(r"'((?:[^']|'')*)'|([^\s,()']+)")


def mask_secrets(value: Any, name: str = "") -> Any:
    """Decoded JSON in the same shape with only its secrets masked, for a person who must see all the rest.

    `name` is the key, flag or label under which the value stands.
    """
    return _masked(value, name, inside_secret=False)


def _masked(value: Any, name: str, inside_secret: bool) -> Any:
    secret = holds_secret(name, value) or (inside_secret and not describes_secret(name))
    if isinstance(value, dict):
        labels = [each for key, each in value.items() if _is_label(key, each)]
        return {
            key: _masked(each, str(key), secret and not _is_label(key, each))
            if not (_is_one_of(key, _VALUE_KEYS) and any(holds_secret(label, each) for label in labels))
            else _masked(each, "", inside_secret=True)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return _masked_list([*value], name, secret)
    if value is None or isinstance(value, bool) or value == "":
        return value
    text = str(value)
    masked = _masked_text(text, name)
    if secret:
        return masked if masked == MASK + text[-4:] and not _CARD_WORDS.isdisjoint(name_parts(name)) else MASK
    return value if masked == text else masked


def _is_one_of(key: object, words: frozenset[str]) -> bool:
    return not words.isdisjoint(name_parts(str(key))[-1:])


def _is_label(key: object, value: object) -> bool:
    """Whether it is the name in a name and value pair."""
    return isinstance(value, str) and len(value) <= 80 and "/" not in value[1:] and _is_one_of(key, _NAMING_KEYS)


def _masked_list(items: list[Any], name: str, secret: bool) -> list[Any]:
    """It may be a pair, such as a header, or the words of a command."""
    masked = [_masked(each, name, secret) for each in items]
    if len(items) == 2 and isinstance(items[0], str) and " " not in items[0] and holds_secret(*items):
        return [masked[0], _masked(items[1], "", inside_secret=True)]
    if all(isinstance(each, str) for each in items):
        # A word after a flag is one value, whatever it holds.
        words = [re.sub(r"[\s\"'`;&|]", "x", each) for each in items]
        starts = [0, *accumulate(len(word) + 1 for word in words)]
        for start, end in secrets_in(" ".join(words)):
            at = bisect(starts, start) - 1
            if at and masked[at] == items[at] and "-" in (items[at - 1][:1], items[at][:1]):
                masked[at] = _without(items[at], [(start - starts[at], end - starts[at])])
    return masked


def _masked_text(text: str, name: str) -> str:
    if text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            decoded = msgspec.json.decode(text)
            masked = mask_secrets(decoded)
            return text if masked == decoded else msgspec.json.encode(masked).decode()
    return _without(text, [*secrets_in(text), *_cards_in(text, name), *_inserted_secrets(text)])


def _cards_in(text: str, name: str) -> Iterator[Span]:
    """All but the last four digits. One id in ten passes the Luhn check, so the words before a number come first."""
    for found in _CARD_NUMBER.finditer(text):
        from stdnum import luhn  # takes 30 ms to import

        start, end = found.span()
        number, before = found[0].replace(" ", "").replace("-", ""), text[max(0, start - 40) : start]
        label = name_parts(f"{name} {before}")[-3:]
        if len(number) < 13 or ((iban := _IBAN.search(text, max(0, start - 24), end)) and iban.start() < start):
            continue
        nearest = next((word for word in reversed(label) if word in _CARD_WORDS or word in _ID_WORDS), "")
        if nearest in _CARD_WORDS or (not nearest and len(number) > 13 and luhn.is_valid(number)):
            yield start, end - 4


def _inserted_secrets(text: str) -> Iterator[Span]:
    """In SQL's INSERT, a value's name is the column in the same place."""
    for found in _INSERT.finditer(text):
        for column, value in zip(cycle(found[1].split(",")), _SQL_VALUE.finditer(text, *found.span(2))):
            if holds_secret(column, value[0]):
                yield value.span(value.lastindex or 0)


def _without(text: str, spans: Iterable[Span]) -> str:
    kept, at = [], 0
    for start, end in sorted(spans):
        if start >= at:
            kept += [text[at:start], MASK]
        at = max(at, end)
    return "".join([*kept, text[at:]])
