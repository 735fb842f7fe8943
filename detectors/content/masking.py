"""Short excerpts for people, with secrets, e-mail addresses and card numbers masked."""

import re
from functools import cache

EXCERPT_LENGTH = 120
MASK = "***"

_NAME = (
    r"(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key|credential|auth(?:orization)?|cookie|session_?id"
    r"|signature|(?<![a-z])(?:sig|pin|otp|cv[vc]|ssn|pw))"
)
_VALUE = r"""(?:\\?"(?:\\.|[^"])*"?|'[^']*'?|\[[^\]]*\]?|\{[^}]*\}?|(?:(?:bearer|basic|token)\s+)?[^\s&]+)"""
_IS = r"""(?:\\?["']?\s*(?:=>|[:=])\s*|\s+(?:is|was)\s+|\s+(?=\S*\d))"""
# Each pattern's first group is kept and the rest is masked. It runs only on text that holds one of its clues.
_NAMED = rf"({_NAME}s?{_IS}|bearer\s+|basic\s+(?=\S*[\d=])){_VALUE}"
_OPTION = rf"(-(?:-[\w-]{{0,24}}{_NAME}\s+|(?<!\S-)(?:u|-user)\s*(?=\S+:)|(?<!\S-)p(?=\S)|(?<=sshpass -)p\s+)){_VALUE}"
_ADDRESS = r"(://)[^\s/]+(?=@)|(?<![\w.+-])[\w.+-]+(?:@|%40)[\w-]+(?:\.[\w-]+)+"
_CARD = r"()\d(?<!\d\d)(?:[ -]?\d){12,18}(?!\d)"
_PREFIXED = r"()(?:-----BEGIN.*|\b(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AKIA|ASIA|AIza|eyJ)\S{8,})"
_NAME_CLUES = "pass pw secret token key cred auth cookie session sig pin otp cv ssn bearer basic".split()  # noqa: SIM905
_PREFIX_CLUES = ("k-", "k_", "gh", "github_", "glpat", "xox", "hf_", "akia", "asia", "aiza", "eyj", "-begin")

_RUN = re.compile(r"[A-Za-z0-9+/_-]{20,}")
_SHAPES = bytes.maketrans(
    b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", b"a" * 26 + b"A" * 26 + b"0" * 10
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORD_CHARACTERS = "".join(chr(code) for code in range(33, 127) if chr(code) not in "\"',(){}[]<>")


def excerpt(text: str) -> str:
    """The start of `text` on one line, masked."""
    start = text[: EXCERPT_LENGTH + 1]
    if not start.isprintable() or "  " in start:
        start = _UNPRINTABLE.sub("?", " ".join(start.split()))
    if len(text) <= EXCERPT_LENGTH:
        return mask(start)
    # Half a secret no longer looks like one, so the word at the cut goes, and any groups of digits before it.
    return mask(start.rstrip(_WORD_CHARACTERS).rstrip("0123456789 -")) + "…"


def mask(text: str) -> str:
    holds = text.lower().__contains__
    shape = text.encode(errors="replace").translate(_SHAPES)
    if "-" in text and (holds("--") or holds(" -p") or holds(" -u")):
        text = _masked(_OPTION, text)
    if any(map(holds, _NAME_CLUES)):
        text = _masked(_NAMED, text)
    if "@" in text or "%40" in text:
        text = _masked(_ADDRESS, text)
    if shape.count(b"0") >= 13:
        text = _masked(_CARD, text)
    if any(map(holds, _PREFIX_CLUES)):
        text = _masked(_PREFIXED, text)
    return _RUN.sub(_masked_if_random, text) if _turns(shape) >= 4 else text


def _masked(pattern: str, text: str) -> str:
    return _compiled(pattern).sub(_kept_and_mask, text)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, 0 if pattern in (_PREFIXED, _CARD) else re.IGNORECASE)


def _kept_and_mask(found: re.Match[str]) -> str:
    return (found[1] or "") + MASK


def _turns(shape: bytes) -> int:
    """Places where a digit meets a letter, or a capital follows a small letter: random keys are full of them."""
    return shape.count(b"0a") + shape.count(b"a0") + shape.count(b"0A") + shape.count(b"A0") + shape.count(b"aA")


def _masked_if_random(found: re.Match[str]) -> str:
    turns = _turns(found[0].encode().translate(_SHAPES))
    return MASK if turns >= 4 and 8 * turns >= len(found[0]) else found[0]
