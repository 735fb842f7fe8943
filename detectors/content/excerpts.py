"""Short excerpts for the store. They may hold prose, so a command takes only what quotes.py lets through."""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_letters, digits

from tripcoil.detectors.content.masking import MASK
from tripcoil.detectors.content.quotes import OMITTED
from tripcoil.detectors.content.sensitive import is_sensitive, names_secret_plainly

EXCERPT_LENGTH = 120
_READ_CLOSELY = 200  # bytes of a result or a message

# Personal data with no label. No checksum is asked for, since a call often fails on a mistyped number.
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+(?:[@＠]|%40)(?!\dx\.)(?:[\w-]+\.)+[^\W\d][\w-]*")
_NUMBER = re.compile(
    r"(?=[\d+(]|\b[A-Za-z]+ ?\d)(?:"  # so that most places are passed at once
    r"(?i:\b[a-z]{2}\d\d(?: [a-z\d]{4})?(?: \d{4}){2,6}(?: [a-z\d]{1,4}\b)?)"  # an IBAN in groups
    r"|\b(?=[A-Z\d]*\d{6}|(?=(?:[A-Z]*\d){5})\w{16})(?=\d*[A-Z])[A-Z\d]{9,}\b"  # or whole; a national id with letters
    r"|\b[a-z]{2}\d\d[a-z]{0,4}\d{10}[a-z\d]{0,16}\b|\b[A-Z]{2}(?: \d\d){3} [A-D]\b"
    r"|(?:19\d|200)\d[年년] ?\d\d?[月월] ?\d\d?"
    r"|\b\d\d?[^\d=]{1,16}(?:19\d|200)\d\b|\b\d\d?[./-]\d\d?[./-](?:19\d|200)\d\b"  # a date that may be a birthday
    r"|(?<![A-Za-z\d])[+(]{0,2}\d(?:[ ()./\u2010-\u2015\uff0d-]{0,2}\d){7,})"  # a phone, a card, a national id, a date
)
_NOT_PERSONAL = re.compile(  # a recent date, a decimal, an IP address, a short number, a year's serial number
    r"\(?(?:20[1-9]\d([./-])\d\d\1\d\d(?: \d\d)?|\d\d([./-])\d\d\2 ?20[1-9]\d"
    r"|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|(?!19|200)\d{8}|20[12]\d-\d{4,7})"
).fullmatch
_ID_LABEL = re.compile(r"(?i)(?:(?<!session_)(?<!session)id|order|invoice|ref|sku|commit|sha|sha256)s?\W{1,4}\Z")
_AN_ID = re.compile(r"\d{1,13}|(?!\d{4}-)\d+-[\d-]{15,}|(?![A-Z]{2}\d\d\w{11})(?=.*[A-Za-z])[\w-]+").fullmatch

# The value of an environment variable or of a link's parameter may be a secret whatever its name.
ASSIGNED = re.compile(
    r"([A-Z?&;#](?:(?<=\w#|/#)|(?<=[?&;#])(?!(?:q|query|search|sort|\w*id)=)[\w.-]+=|(?<=[A-Z])(?<![\w-].)(?:"
    r"(?:(?<=setx .|tenv .)|(?<=ENV .)|(?<=set -\w .))[A-Z\d_]+ "
    r"""|[A-Z\d]*_[A-Z\d_]+(?:: (?=\S+(?:\s+\w+:|\s*"|$))|["'], (?=\S+\)))"""
    r"|[A-Z\d_]{2,}+(?<!PATH|_ENV|HOME|LANG|_URL|NAME|HOST)(?<!_ID|DIR|LOG)"
    r"""(?:=| = (?=\\?["'])|\\?["']\]? ?[:=] ?|\W{2,5}value\W{1,5}))))"""
    r"""(?![Tt]rue|[Ff]alse|None|[/$-]|\d{1,3}\b)(?:(\\?['"])(?![\s,])[^'"]{4,}|[^\s'"&;,]{4,})"""
)
# A run that may be a random key, of which only base64 has slashes; and a word that may be a password.
_RUN = re.compile(r"(?=[\w+/-]*[A-Z])[A-Za-z\d+/_-]{20,}|[A-Za-z\d+_-]{16,}")
_WORD = re.compile(r"[A-Za-z\d!@$%^&*](?<!\w.)[A-Za-z\d!@#$%^&*]{7,}+(?![(=]|(?<=\d)[.:]\d)")
_IS_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+|(?<![A-Z])[A-Z]{2,4}(?![a-z])|[/_-])++\d{0,2}").fullmatch
_IS_A_CODE = re.compile(r"[\da-f]{8,12}|[A-Z\d]{8,10}|[a-z]{2,4}_[^\W_]{8,14}|[a-z]{1,6}-[\da-f]{8,17}").fullmatch
_IS_ODD = re.compile(r"[a-z]{24,}$|[A-Z]{24,}$|(?=.*\d)(?=.*[A-Za-z]{3})(?!.*\*\*\*).*[!#$%^&*]").match

# Quick tests, on a text whose small letters are `a`, capitals `A`, digits `0` and a password's signs `!`.
_SHAPES = bytes.maketrans(
    (ascii_letters + digits + "@$%^&*()./-").encode(), b"a" * 26 + b"A" * 26 + b"0" * 10 + b"!" * 6 + b" " * 5
)
_DIGIT_IN_A_WORD, _SIGN_IN_A_WORD = re.compile("0[aA!#]").search, re.compile("[!#][0aA]").search
_TO_RUNS = bytes(ord("a" if _RUN.match("A" + chr(byte) * 20) else " ") for byte in range(256))
_MAY_BE_PERSONAL = re.compile("0(?:(?: {0,2}0){7}|00000|0 00 00|0A00A000)").search
_OTHER_NUMBERS = re.compile(r"[^\x00-\x7f](?<=[\d\u2010-\u2015\uff0d年년])").search  # digits and dashes
_OLD_YEAR = re.compile(rb"19\d\d|200\d").search

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORD_CHARACTERS = "".join(chr(code) for code in range(33, 127) if chr(code) not in "\"',(){}[]<>")


def excerpt(text: str) -> str:
    """The start of a message, or none of it if it names a secret."""
    return MASK if is_private(text.encode(errors="replace")) else start_of(text)


def is_private(text: bytes) -> bool:
    """Whether a result or a message names a secret, at its start or in plain words later."""
    start = text[:_READ_CLOSELY]
    return is_sensitive(start.decode(errors="ignore")) or (start != text and names_secret_plainly(text))


def start_of(text: str) -> str:
    """The start of a text that names no secret, on one line, with what looks like personal data or a key masked."""
    start = text[: EXCERPT_LENGTH + 1]
    if not start.isprintable() or "  " in start:
        start = " ".join(start.split())
        start = start if start.isprintable() else _UNPRINTABLE.sub("?", start)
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


@lru_cache(256)  # calls and results often repeat
def _masked(text: str) -> str:
    if "@" in text or "%40" in text or "＠" in text:
        text = _EMAIL.sub(MASK, text)
    raw = text.encode("utf-8", "replace")
    shape, other_script = _shape(raw), len(raw) > len(text) and _OTHER_NUMBERS(text)
    if "AA" in shape or "?" in text or "#" in text or ";" in text:
        text = ASSIGNED.sub(lambda found: f"{found[1]}{found[2] or ''}{MASK}", text)
    if "a" * 16 in _shape(raw, _TO_RUNS) and (_turns(shape) > 3 or "a" * 24 in shape.lower()):
        text = _RUN.sub(_masked_if_random, text)
    if "0" not in shape and not other_script:
        return text
    if _DIGIT_IN_A_WORD(shape) or (("!" in shape or "#" in shape) and _SIGN_IN_A_WORD(shape)):
        text = _WORD.sub(_masked_if_random, text)
    if other_script or _MAY_BE_PERSONAL(shape) or ("0000" in shape and _OLD_YEAR(raw)):
        text = _NUMBER.sub(lambda found: found[0] if _NOT_PERSONAL(found[0]) or _is_an_id(found) else MASK, text)
    return text


def _is_an_id(found: re.Match[str]) -> bool:
    """Whether its label says so. It may be only a part of the id."""
    start = len(found.string[: found.start()].rstrip(ascii_letters + digits + "_-"))
    in_a_word = start < found.start() or found.string[found.end() :][:1].isalpha()
    return bool((in_a_word or _AN_ID(found[0])) and _ID_LABEL.search(found.string, max(0, start - 24), start))


def _masked_if_random(found: re.Match[str]) -> str:
    word, turns = found[0], _turns(_shape(found[0].encode()))
    mixed = turns > 3 and 8 * turns >= len(word) if found.re is _RUN else turns > 2 and not word.isalpha()
    random = (mixed and not _IS_WORDS(word)) or _IS_ODD(word)
    return MASK if random and not _IS_A_CODE(word) and not _is_an_id(found) else word


def _shape(text: bytes, table: bytes = _SHAPES) -> str:
    return text.translate(table).decode("latin-1")  # `in` is several times as quick on str


def _turns(shape: str) -> int:
    """Places where a digit meets a letter, or a capital follows a small letter: random keys are full of them."""
    return shape.count("0a") + shape.count("a0") + shape.count("0A") + shape.count("A0") + shape.count("aA")
