"""Digests a call: what it is about, whom it is aimed at, and what it seems to be for."""

import re
from functools import lru_cache
from zlib import crc32

from tripcoil.detectors.content.masking import EXCERPT_LENGTH, excerpt
from tripcoil.detectors.content.records import Intent, ToolContent
from tripcoil.detectors.content.signature import canonical, signature_of
from tripcoil.detectors.content.words import DIGITS, sketch, split, unescape

MAX_TERMS = 32
_READ_UP_TO = 600  # bytes at each end of long arguments
_SPACING_MATTERS_FROM = 300  # bytes; an edit may change only the indentation
_LONGEST_ECHO = 4000  # characters
_SENTENCE = 4  # words

_MECHANICS = frozenset({"timeout", "timeout_ms", "timeout_seconds", "nonce", "idempotency_key", "idempotencyKey"})
_REMARKS = frozenset({"description", "explanation", "reason", "reasoning", "rationale", "justification", "thought"})
_COMMANDS = frozenset({"command", "cmd", "script", "code", "query", "sql", "url"})
_PAGING = frozenset("page offset cursor after skip page_token pageToken next_token nextToken starting_after".split())
_COSMETIC = _MECHANICS | _REMARKS
_BODIES = frozenset({"body", "text", "message", "content", "subject", "title", "summary", "comment", "answer", "result"}) | _REMARKS
_VERBS = {
    Intent.WAIT: "sleep wait pause delay",
    Intent.NOTE: "think thinking thought scratchpad scratch todo todos reflect note plan",
    Intent.FINISH: "done finish final completion terminate",
    Intent.READ: "get list read search find view fetch lookup query show describe status check poll grep open next",
    Intent.EDIT: "edit write patch replace apply update set save delete remove move rename",
    Intent.EFFECT: "send create post submit publish refund charge pay book notify reply invite issue place schedule",
}
_INTENT_OF = {verb: intent for intent, verbs in _VERBS.items() for verb in verbs.split()}
_NAME_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HANDS_OFF = re.compile(r"transfer.?(?:back.?)?to(?!.?(?:acc|sav))|hand.?(?:off|over)", re.IGNORECASE)
_SLEEP = re.compile(rb"sleep\W{1,3}(?:seconds )?(\d{1,6}(?:\.\d+)?)(m\b)?")
_NUMBER = re.compile(rb"\d{1,9}")
_NUMBERED = re.compile(rb"([a-zA-Z]+) (\d\d?)\b")


def digest_arguments(content: ToolContent, tool: str, arguments: object, excerpts: bool) -> tuple[set[bytes], bytes]:
    """Fills in the call's half of `content`, and returns what a result might echo: its words, and its longest value."""
    whole = b"" if arguments is None else canonical(tool, arguments)
    name_words, content.intent = _read_name(tool)
    if not whole:
        return set(name_words), b""
    content.call = signature_of(whole)
    essence = whole
    if isinstance(arguments, dict) and not _COSMETIC.isdisjoint(arguments):
        arguments = _without_cosmetics(arguments)
        essence = canonical(tool, arguments)
    if len(essence) < _SPACING_MATTERS_FROM:
        content.subject = crc32(essence.translate(None, b" "))
    else:
        content.subject = crc32(essence)
    content.template = crc32(essence.translate(None, DIGITS))

    fields = _fields(arguments)
    values = _ends(" \n".join(fields.values()).encode(errors="replace"))
    terms = set(split(_NUMBERED.sub(rb"\1\2", values)))
    content.ordinal = sum(map(int, _NUMBER.findall(values)))
    content.terms = sketch(terms, MAX_TERMS)
    aimed = [value for key, value in sorted(fields.items()) if not _is_prose(key, value)]
    content.wordy = len(aimed) < len(fields) and len(terms) >= _SENTENCE
    content.paging = not _PAGING.isdisjoint(fields)
    content.target = crc32("\n".join([tool, *aimed]).encode(errors="replace"))
    if b"sleep" in terms or b"sleep" in values:
        content.sleep = sum(float(number) * (60 if minutes else 1) for number, minutes in _SLEEP.findall(values))
    if excerpts:
        content.arguments_excerpt = excerpt(", ".join([_shown(key, value) for key, value in fields.items()]))
    longest = max(fields.values(), key=len, default="")[:_LONGEST_ECHO]
    return set(split(unescape(_ends(whole)))), longest.encode(errors="replace")


def numbered(text: bytes) -> list[bytes]:
    """Names such as "shelf 3", whose parts say little alone, each as one word."""
    return [(word + number).lower() for word, number in _NUMBERED.findall(text)]


@lru_cache(1024)
def hands_off(tool: str) -> bool:
    return bool(_HANDS_OFF.search(tool[:200]))


@lru_cache(1024)
def _read_name(tool: str) -> tuple[tuple[bytes, ...], Intent]:
    """The first verb in a name decides: `get_plan` reads, and `mail_send` sends."""
    parts = [part.lower() for part in _NAME_PARTS.findall(tool[:200])]
    intents = [_INTENT_OF[part] for part in parts if part in _INTENT_OF]
    if intents[:2] == [Intent.EDIT, Intent.NOTE]:
        intents = [Intent.NOTE]
    elif intents[:1] == [Intent.EFFECT] and "file" in parts:
        intents = [Intent.EDIT]
    elif hands_off(tool):
        intents = [Intent.HANDOFF]
    return tuple(split(tool[:200].encode(errors="replace"))), intents[0] if intents else Intent.UNKNOWN


def _without_cosmetics(arguments: dict[str, object]) -> dict[str, object]:
    """A remark beside a command is cosmetic; elsewhere a description may be the whole point."""
    cosmetic = _MECHANICS if _COMMANDS.isdisjoint(arguments) else _COSMETIC
    return {key: value for key, value in arguments.items() if key not in cosmetic} or arguments


def _fields(arguments: object) -> dict[str, str]:
    if not isinstance(arguments, dict):
        return {"": _as_text(arguments)}
    return {str(key): value if type(value) is str else _as_text(value) for key, value in arguments.items()}


def _as_text(value: object) -> str:
    if isinstance(value, str | int):
        return str(value)
    return unescape(_ends(canonical("", value)[4:-1])).decode(errors="replace")


def _is_prose(key: str, value: str) -> bool:
    return key in _BODIES or value.count(" ", 0, 200) >= _SENTENCE - 1 or (len(value) > 12 and not value.isascii())


def _shown(key: str, value: str) -> str:
    """A value of several words is quoted, so that masking takes all of it."""
    start = value[: 2 * EXCERPT_LENGTH + 1]
    if key and (" " in start or "\n" in start or "&" in start) and start[0] not in "[{":
        start = f"'{start}'" if '"' in start else f'"{start}"'
    return f"{key}={start}" if key else start


def _ends(text: bytes) -> bytes:
    return text if len(text) <= 2 * _READ_UP_TO else text[:_READ_UP_TO] + b" " + text[-_READ_UP_TO:]
