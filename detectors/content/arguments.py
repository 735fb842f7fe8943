"""Digests a call: what it is about, and whom it is aimed at."""

import re
from collections.abc import Mapping
from zlib import crc32

from tripcoil.detectors.content.forms import Form, form_of, intent_of, only_remarks_aside
from tripcoil.detectors.content.masking import EXCERPT_LENGTH, excerpt
from tripcoil.detectors.content.records import ToolContent
from tripcoil.detectors.content.signature import canonical, signature_of
from tripcoil.detectors.content.words import DIGITS, join_numbered, sketch, split, sum_of_numbers, unescape

MAX_TERMS = 32
_READ_UP_TO = 240  # characters at each end of a long value
_SPACING_MATTERS_FROM = 300  # bytes; an edit may change only the indentation
_SENTENCE = 4  # words
_SLEEP = re.compile(rb"sleep\W{1,3}(?:seconds )?(\d{1,6}(?:\.\d+)?)(m\b)?")


def digest_arguments(content: ToolContent, tool: str, arguments: object, excerpts: bool) -> tuple[list[bytes], str]:
    """Fills in the call's half of `content`. Returns what a result might echo: its words, and its longest value."""
    whole = b"" if arguments is None else canonical(tool, arguments)
    fields = arguments if whole and isinstance(arguments, dict) else {"": arguments}
    form = form_of(tool, tuple(fields))
    content.intent = intent_of(form, fields)
    if not whole:
        return [*form.words], ""
    content.call, content.paging = signature_of(whole), form.paging
    if len(form.keys) < len(fields):
        whole = canonical(tool, {key: fields[key] for key in form.keys})
    content.subject = _subject(whole)

    values = _values(fields, form)
    text = _ends(" \n".join(values)).encode(errors="replace")
    terms = words = split(text)
    content.template = content.subject
    if len(text.translate(None, DIGITS)) < len(text):
        content.template = crc32(whole.translate(None, DIGITS))
        content.paging = content.paging or b"page=" in text or b"offset=" in text
        content.ordinal = sum_of_numbers(text)
        if (joined := join_numbered(text)) != text:
            terms = split(joined)
    content.terms = sketch(terms, MAX_TERMS)
    aimed = [value for value, body in zip(values, form.bodies, strict=True) if not (body or _is_prose(value))]
    content.wordy = len(aimed) < len(values) and len(terms) >= _SENTENCE
    content.spaces = text.count(b" ")
    content.terse = not content.wordy and content.spaces < 2 * len(values)
    content.target = crc32("\n".join([tool, *sorted(aimed)]).encode(errors="replace"))
    if b"sleep" in text:
        content.sleep = sum(float(number) * (60 if minutes else 1) for number, minutes in _SLEEP.findall(text))
    if excerpts:
        content.arguments_excerpt = excerpt(", ".join(map(_shown, form.keys, values)))
    return [*words, *form.words], max(values, key=len, default="")


def remarked_subject(tool: str, arguments: object) -> int | None:
    """The subject of a command with a remark beside it, which a model words anew at each try."""
    if not isinstance(arguments, dict) or not only_remarks_aside(form := form_of(tool, tuple(arguments)), arguments):
        return None
    return _subject(canonical(tool, {key: arguments[key] for key in form.keys}))


def _subject(whole: bytes) -> int:
    if b"sleep" in whole:  # a longer wait does not make it another call
        whole = _SLEEP.sub(b"sleep", whole) if len(whole) < _SPACING_MATTERS_FROM else whole
    return crc32(whole.translate(None, b" ") if len(whole) < _SPACING_MATTERS_FROM else whole)


def _values(fields: Mapping[str, object], form: Form) -> list[str]:
    return [value if type(value := fields[key]) is str else _as_text(value) for key in form.keys]


def _as_text(value: object) -> str:
    if type(value) is int:
        return str(value)
    return _ends(unescape(canonical("", value)[4:-1][:10_000]).decode(errors="replace"))


def _is_prose(value: str) -> bool:
    return value.count(" ", 0, 200) >= _SENTENCE - 1 or (len(value) > 12 and not value.isascii())


def _shown(key: str, value: str) -> str:
    """A value of several words is quoted, so that masking takes all of it."""
    start = value[: EXCERPT_LENGTH + 1]
    if key == "":
        return start
    if (" " in start or "&" in start or not start.isprintable()) and start[0] not in "[{":
        start = '"' + start.replace('"', "'") + '"'
    return f"{key}={start}"


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _READ_UP_TO else f"{text[:_READ_UP_TO]} {text[-_READ_UP_TO:]}"
