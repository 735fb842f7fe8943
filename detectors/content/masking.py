"""Short excerpts for people, with secrets, e-mail addresses and card numbers masked."""

import re

EXCERPT_LENGTH = 120
MASK = "***"

_SECRET_NAME = (
    r"pass(?:word|wd|phrase|code)?|pwd|secret|token|key|credentials?|auth(?:orization)?|cookie|session_?id"
    r"|signature|sig|pin|otp|cv[vc]|ssn"
)
_VALUE = r"""(?:\\?"[^"]*"?|'[^']*'?|\[[^\]]*\]?|\{[^}]*\}?|(?:(?:bearer|basic|token)\s+)?[^\s&]+)"""
# In each, group 1 is kept and the rest is masked.
_SECRETS = re.compile(
    rf"""(?P<named>(?:{_SECRET_NAME})s?\\?["']?\s*(?:=>|[:=])\s*(?=\S)){_VALUE}
    | (?P<option>--[\w-]{{0,24}}(?:{_SECRET_NAME})\s+ | (?<!\S)(?:-u|--user)\s*(?=\S+:) | (?<!\S)-p(?=\S)){_VALUE}
    | (?P<told>\b(?:bearer|basic|sshpass\s+-p|(?:password|passphrase|secret|token|key|pin)\s+(?:is|was))\s+){_VALUE}
    | (?P<word>\b(?:password|passphrase|secret|token|key)\s+)(?=\S*\d)\S{{6,}}
    | (?P<url>://)[^\s/]+(?=@)
    | -----BEGIN[\s\S]*
    | [\w.+%-]+(?:@|%40)[\w-]+(?:\.[\w-]+)+
    | (?<!\d)\d(?:[ -]?\d){{12,18}}(?!\d)
    | \b(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|whsec_|(?-i:AKIA|ASIA|AIza|eyJ))[\w.+/=-]{{8,}}
    | (?P<run>(?<![A-Za-z0-9+/=_-])[A-Za-z0-9+/=_-]{{20,}})""",
    re.IGNORECASE | re.VERBOSE,
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{16}|(?:[a-z]\d*[A-Z].*?){5}|(?:\d[A-Za-z].*?){4}")
_CLUES = re.compile(
    rb"pass|pwd|secret|token|key|cred|auth|cookie|session|sig|pin|otp|cv|ssn|bearer|basic|k[-_]|gh|xox|hf_"
)
_SHAPES = bytes(
    ord("0") if chr(byte).isdecimal() else ord("a") if chr(byte).isalpha() or chr(byte) in "+/=_-" else byte
    for byte in range(128)
) + bytes(range(128, 256))
_RUNS = _SHAPES.replace(b"0", b"a")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def excerpt(text: str) -> str:
    """The start of `text` on one line, masked."""
    start = " ".join(text[: 2 * EXCERPT_LENGTH].split())
    cut = len(start) > EXCERPT_LENGTH or len(text) > 2 * EXCERPT_LENGTH
    if cut:
        start = _whole_words(start[:EXCERPT_LENGTH])
    if not start.isprintable():
        start = _UNPRINTABLE.sub("?", start)
    return mask(start) + "…" if cut else mask(start)


def mask(text: str) -> str:
    return _SECRETS.sub(_masked, text) if _may_hold_a_secret(text) else text


def _whole_words(start: str) -> str:
    """Half a secret no longer looks like one, so the word at the cut goes, and any groups of digits before it."""
    return start.rstrip(_WORD_CHARACTERS).rstrip("0123456789 -")


_WORD_CHARACTERS = "".join(chr(code) for code in range(33, 127) if chr(code) not in "\"',(){}[]<>")


def _may_hold_a_secret(text: str) -> bool:
    """A quick test that spares most text the full pattern."""
    raw = text.encode(errors="replace").lower()
    return bool(
        b"@" in raw
        or b"%40" in raw
        or b"-p" in raw
        or b"-u" in raw
        or b"---" in raw
        or b"a" * 12 in raw.translate(_RUNS)
        or b"0" * 13 in raw.translate(_SHAPES, b" -")
        or _CLUES.search(raw)
    )


def _masked(found: re.Match[str]) -> str:
    if found.lastgroup != "run":
        return (found[found.lastgroup] if found.lastgroup else "") + MASK
    return MASK if _RANDOM.search(found[0]) else found[0]
