"""Short excerpts for people, with secrets, e-mail addresses and card numbers masked."""

import re
from functools import cache

from tripcoil.detectors.content.clues import Finder, finder_of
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
