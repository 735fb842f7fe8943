"""Masks the secrets in a value and nothing else, for a person who is to approve it."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, cycle
from typing import Any

import msgspec

from tripcoil.detectors.content import sensitive
from tripcoil.detectors.content.sensitive import VALUE, Span, ends_in, holds_secret, name_parts, secrets_in, word_set
from tripcoil.detectors.content.signature import Written

MASK = "***"

_NAMING_KEYS = word_set(
    "name key field label header selector id param parameter variable var type kind element locator xpath"
)
_VALUE_KEYS = word_set("value values text val content data input keys string new old current entered")
_ID_WORDS = word_set(
    "id ids uuid order orders invoice ref reference tracking transaction txn account iban sku ean gtin isbn imei "
    "serial ticket phone mobile tel amount total time timestamp ts at"
)
_CARD_WORDS = word_set("card cc pan ccn cardnumber creditcard visa mastercard amex")
_A_NAME = re.compile(r"[\w-]+").fullmatch
_SETS_A_SECRET = re.compile(r"(?i)(?:set|put|store|change|update|verify|check).?(?:password|secret|pin|otp)$").search
_PROSE = 30  # words; a recovery phrase has fewer
_CARD_NUMBER = re.compile(r"(?<![\w.+-])[2-6]\d{3}(?:\d{9,15}|([ -])\d{4,6}\1\d{4,5}(?:\1\d{1,4})?)(?![\w-]|\.\d)")
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3}\b)?")
_INSERT = re.compile(r"\(([\w\s,\"`]{1,2000})\)\s*values\s*((?:\((?:'[^']*'|[^()'])*+\)[\s,]*)++)", re.IGNORECASE)
_SQL_VALUE = re.compile(r"'((?:[^']|'')*)'|([^\s,()']+)")
# Calls and commands that take a secret by its position. Each one's last group is the secret, and never a sum.
_BY_POSITION = (
    r"(?i:log_?in|sign_?in|auth(?:enticate)?|credentials?|getconnection|(?<!reset_)(?<!reset|send_)password) ?=? ?"
    r"""\((?:[^()\n]|\([^()\n]{0,80}\)){1,200}?, ?b?(["'])(?![\w.+-]+@\w+\.|\w+://|\d+\.\d\d\1)"""
    r"""([^"'\n]{1,256})\1 ?(?:\)|, ?\w+=)""",
    r"""(?i:passw|secret|\bpin\b|\botp\b)[^()\n]{0,40}\)\.(?:send_?[kK]eys|fill|type)\((?=["'])""" + VALUE,
    r"(?:(?:htpasswd -\w*b\w* \S+|net user|change_password) \S+|vault login|-SecureString(?: -String)?"
    r"|(?:mysqladmin|nmcli|redis-cli|secret set)[^\n|;&]{0,200}? (?:password|AUTH|-b|--body)) (?![-/*]|\w+=)" + VALUE,
    r"(?:(?:vault kv put|secrets set) [^\n|;&=]{1,200}|secret [^\n|;&]{1,99}?-literal=[\w.-]+|_SK|_PAT)=" + VALUE,
    r"%3A%2F%2F[\w.-]{0,80}%3A([^\s&]{1,256}?)%40",
)


def mask_secrets(value: Any, tool: str = "") -> Any:
    """Decoded JSON in the same shape with only its secrets masked, for a person who must see all the rest."""
    return _masked_fields(value, False, tool) if isinstance(value, dict) else _masked(value, "", False)


def _masked(value: Any, name: str, inside_secret: bool) -> Any:
    if type(value) is Written:
        value = msgspec.json.decode(value.encode())
    secret = holds_secret(name, value) or (inside_secret and not ends_in(name, sensitive.ABOUT_A_SECRET))
    if isinstance(value, dict):
        return _masked_fields(value, secret)
    if isinstance(value, list | tuple):
        return _masked_list([*value], name, secret)
    if value is None or isinstance(value, bool) or value == "":
        return value
    masked = _masked_text(text := str(value), name)
    if secret and (masked != MASK + text[-4:] or _CARD_WORDS.isdisjoint(name_parts(name))):
        return MASK
    return value if masked == text else masked


def _masked_fields(fields: dict[Any, Any], secret: bool, tool: str = "") -> dict[Any, Any]:
    """It may be a name and value pair, or a selector with what to type into it. A tool's name is such a label too."""
    labels = {key: each for key, each in fields.items() if isinstance(each, str) and ends_in(key, _NAMING_KEYS)}
    names, masked = [*labels.values(), "secret" if _SETS_A_SECRET(tool) else ""], {}
    for key, each in fields.items():
        is_prose = isinstance(each, str) and each.count(" ") >= _PROSE
        if ends_in(key, _VALUE_KEYS) and not is_prose and any(holds_secret(name, each) for name in names):
            masked[key] = _masked(each, "", inside_secret=True)
        else:
            masked[key] = _masked(each, str(key), secret and (key not in labels or not holds_secret(each)))
    return masked


def _masked_list(items: list[Any], name: str, secret: bool) -> list[Any]:
    """It may be a pair, such as a header, or the words of a command."""
    masked = [_masked(each, name, secret) for each in items]
    if len(items) == 2 and isinstance(items[0], str) and _A_NAME(items[0]) and holds_secret(*items):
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
    by_position = sensitive.secrets_shaped(text, _BY_POSITION)
    return _without(text, [*secrets_in(text), *by_position, *_cards_in(text, name), *_inserted_secrets(text)])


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
