"""Short excerpts for the store. They may hold prose, so a command takes only what quotes.py lets through."""

import re
from collections.abc import Iterable
from string import ascii_letters, digits

from tripcoil.detectors.content.masking import MASK
from tripcoil.detectors.content.quotes import OMITTED
from tripcoil.detectors.content.sensitive import is_sensitive

EXCERPT_LENGTH = 120
READ_FOR_SECRETS = 200  # characters of a result or a message

# Personal data with no label. No checksum is asked for, since a call often fails on a mistyped number.
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+(?:[@＠]|%40)(?!\dx\.)(?:[\w-]+\.)+[^\W\d][\w-]*")
_NUMBER = re.compile(
    r"(?i:\b[a-z]{2}\d\d(?: [a-z\d]{4})?(?: \d{4}){2,6}(?: [a-z\d]{1,4}\b)?)"  # an IBAN in groups
    r"|\b(?=[A-Z\d]*\d{6}|(?=(?:[A-Z]*\d){5})\w{16})(?=\d*[A-Z])[A-Z\d]{9,}\b"  # or whole; a national id with letters
    r"|\b[a-z]{2}\d\d[a-z]{0,4}\d{10}[a-z\d]{0,16}\b|\b[A-Z]{2}(?: \d\d){3} [A-D]\b"
    r"|(?:19\d|200)\d[年년] ?\d\d?[月월] ?\d\d?"
    r"|\b\d\d?[^\d=]{1,16}(?:19\d|200)\d\b|\b\d\d?[./-]\d\d?[./-](?:19\d|200)\d\b"  # a date that may be a birthday
    r"|(?<![A-Za-z\d])[+(]{0,2}\d(?:[ ()./\u2010-\u2015\uff0d-]{0,2}\d){7,}"  # a phone, a card, a national id, a date
)
_NOT_PERSONAL = re.compile(  # a recent date, a decimal, an IP address, a short number, a year's serial number
    r"\(?(?:20[1-9]\d([./-])\d\d\1\d\d(?: \d\d)?|\d\d([./-])\d\d\2 ?20[1-9]\d"
    r"|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|(?!19|200)\d{8}|20[12]\d-\d{4,7})"
).fullmatch
_ID_LABEL = re.compile(r"(?:(?<!session_)(?<!session)id|order|invoice|ref|sku|commit|sha)s?\W{1,4}\Z", re.IGNORECASE)
_AN_ID = re.compile(r"\d{1,13}|(?!\d{4}-)\d+-[\d-]{15,}|(?![A-Z]{2}\d\d\w{11})(?=.*[A-Za-z])[\w-]+").fullmatch

# A word with small letters, capitals and digits, as password rules ask for.
_PASSWORD = re.compile(r"(?<![^\s\"'=:(,])(?=[A-Za-z!@#$%^&*]*+\d)[A-Za-z\d!@#$%^&*]{8,}+(?![./(]?[\w-]|=)")
_RUN = re.compile(r"[A-Za-z0-9+/_-]{20,}")  # that may be a random key
_SHORTEST_RUN = b"a" * 20
_TO_RUNS = bytes(ord("a" if _RUN.match(chr(byte) * 20) else " ") for byte in range(256))
_IS_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+|(?<![A-Z])[A-Z]{2,4}(?![a-z])|[/_-])++\d{0,2}").fullmatch
_RANDOM_FROM = 4  # turns

# Quick tests, on a text whose small letters are `a`, capitals `A`, digits `0` and a password's signs `!`.
_SHAPES = bytes.maketrans(
    (ascii_letters + digits + "@#$%^&*()./-").encode(), b"a" * 26 + b"A" * 26 + b"0" * 10 + b"!" * 7 + b" " * 5
)
_MAY_BE_A_PASSWORD = re.compile(rb"0[aA!]|![0aA]").search
_MAY_BE_PERSONAL = re.compile(rb"0(?:(?: {0,2}0){7}|00000|0 00 00|0A00A000)").search
_OLD_YEAR = re.compile(rb"19\d\d|200\d").search

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORD_CHARACTERS = "".join(chr(code) for code in range(33, 127) if chr(code) not in "\"',(){}[]<>")


def excerpt(text: str) -> str:
    """The start of a message, or none of it if it names a secret."""
    return MASK if is_sensitive(text[:READ_FOR_SECRETS]) else start_of(text)


def start_of(text: str) -> str:
    """The start of a text that names no secret, on one line, with what looks like personal data or a key masked."""
    start = text[: EXCERPT_LENGTH + 1]
    if not start.isprintable() or "  " in start:
        start = " ".join(start.split())
        if not start.isprintable():
            start = _UNPRINTABLE.sub("?", start)
    if len(text) <= EXCERPT_LENGTH:
        return _masked(start)
    # Half a number no longer looks like one, so the word at the cut goes, and any groups of digits before it.
    return _masked(start.rstrip(_WORD_CHARACTERS).rstrip("0123456789 -()")) + OMITTED


def only_keys(keys: Iterable[object]) -> str:
    """All that is kept of a call that names a secret."""
    names = [key for key in keys if isinstance(key, str) and key.isidentifier()]
    return start_of(", ".join([f"{name}={MASK}" for name in names[:24]])) or MASK


def is_withheld(text: str) -> bool:
    """Whether an excerpt lacks its free values, so that it cannot be compared with another."""
    return text in (OMITTED, MASK) or f"={OMITTED}" in text or text.count("=") == text.count(f"={MASK}") > 0


def _masked(text: str) -> str:
    if "@" in text or "%40" in text or "＠" in text:
        text = _EMAIL.sub(MASK, text)
    raw = text.encode("utf-8", "replace")
    if _SHORTEST_RUN in raw.translate(_TO_RUNS) and _turns(text) >= _RANDOM_FROM:
        text = _RUN.sub(_masked_if_random, text)
    shape, other_script = raw.translate(_SHAPES), len(raw) > len(text)  # which has its own digits and dashes
    if b"0" not in shape and not other_script:
        return text
    if b"A" in shape and _MAY_BE_A_PASSWORD(shape):
        text = _PASSWORD.sub(_masked_if_a_password, text)
    if other_script or _MAY_BE_PERSONAL(shape) or (b"0000" in shape and _OLD_YEAR(raw)):
        text = _NUMBER.sub(_masked_if_personal, text)
    return text


def _is_an_id(found: re.Match[str]) -> bool:
    """Whether its label says so. It may be only a part of the id."""
    start = len(found.string[: found.start()].rstrip(ascii_letters + digits + "_-"))
    in_a_word = start < found.start() or found.string[found.end() :][:1].isalpha()
    return bool((in_a_word or _AN_ID(found[0])) and _ID_LABEL.search(found.string, max(0, start - 24), start))


def _masked_if_a_password(found: re.Match[str]) -> str:
    word = found[0]
    ordinary = word.islower() or word.isupper() or (word.isalnum() and _turns(word) < 3)
    return word if ordinary or _is_an_id(found) else MASK


def _masked_if_personal(found: re.Match[str]) -> str:
    return found[0] if _NOT_PERSONAL(found[0]) or _is_an_id(found) else MASK


def _masked_if_random(found: re.Match[str]) -> str:
    turns = _turns(found[0])
    random = turns >= _RANDOM_FROM and 8 * turns >= len(found[0]) and not _IS_WORDS(found[0])
    return MASK if random and not _is_an_id(found) else found[0]


def _turns(text: str) -> int:
    """Places where a digit meets a letter, or a capital follows a small letter: random keys are full of them."""
    shape = text.encode("utf-8", "replace").translate(_SHAPES)
    return shape.count(b"0a") + shape.count(b"a0") + shape.count(b"0A") + shape.count(b"A0") + shape.count(b"aA")
