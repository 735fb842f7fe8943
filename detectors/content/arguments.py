"""Digests a call: what it is about, and whom it is aimed at."""

import re
from collections.abc import Mapping
from functools import lru_cache
from zlib import crc32

from tripcoil.detectors.content.excerpts import ASSIGNED, EXCERPT_LENGTH, only_keys, start_of
from tripcoil.detectors.content.forms import Form, form_of, intent_of, only_remarks_aside, without_cosmetics
from tripcoil.detectors.content.quotes import OMITTED, quote_arguments
from tripcoil.detectors.content.records import ToolContent
from tripcoil.detectors.content.sensitive import is_sensitive, names_secret_plainly
from tripcoil.detectors.content.signature import canonical, signature_of
from tripcoil.detectors.content.words import DIGITS, join_numbered, numbers_in, ordinal_of, sketch, split, unescape

MAX_TERMS = 32
_READ_UP_TO = 240  # characters at each end of a long value
_SPACING_MATTERS_FROM = 300  # bytes; an edit may change only the indentation
_READ_FOR_SECRETS = 1000  # bytes of a call; a longer one is taken to hold a secret somewhere
_SENTENCE = 4  # words
_SIGNS_IN = re.compile(r"(?<![a-z])(?:log|sign).?[io]n(?![a-z])|authenticate|vault|keychain", re.IGNORECASE).search
_SLEEP = re.compile(rb"sleep\W{1,3}(?:seconds )?(\d{1,6}(?:\.\d+)?)(m\b)?")


def digest_arguments(
    content: ToolContent, tool: str, arguments: object, excerpts: bool
) -> tuple[list[bytes], str, bool]:
    """Fills in the call's half of `content`.

    Returns what a result might echo: its words, its longest value, and whether that may be a secret.
    """
    whole = b"" if arguments is None else canonical(tool, arguments)
    fields = arguments if whole and isinstance(arguments, dict) else {"": arguments}
    form = form_of(tool, tuple(fields))
    content.intent = intent_of(form, fields)
    if not whole:
        return [*form.words], "", arguments is not None or _is_sensitive_tool(tool)
    values, aimed, longest = _values(kept := without_cosmetics(form, fields), form)
    secret = len(whole) > _READ_FOR_SECRETS
    if excerpts:
        content.arguments_excerpt, secret = _excerpt(tool, whole, fields, form, values)
    content.call, content.paging = signature_of(whole), form.paging
    if kept is not fields:
        whole = canonical(tool, kept)
    content.subject = content.template = _subject(whole)
    content.target = crc32("\n".join([tool, *aimed]).encode("utf-8", "replace"))
    words, terms = _digest_text(content, _ends(" \n".join(values)), whole)
    content.terms = sketch(terms, MAX_TERMS)
    content.wordy = len(aimed) < len(values) and len(terms) >= _SENTENCE
    content.terse = not content.wordy and content.spaces < 2 * len(values)
    return [*words, *form.words], longest, secret


def arguments_excerpt(tool: str, arguments: object) -> str:
    """The excerpt alone, which is less than half the work of a digest."""
    if not (whole := canonical(tool, arguments)):
        return ""
    fields = arguments if isinstance(arguments, dict) else {"": arguments}
    form = form_of(tool, tuple(fields))
    return _excerpt(tool, whole, fields, form, _values(without_cosmetics(form, fields), form)[0])[0]


def _excerpt(tool: str, whole: bytes, fields: Mapping[str, object], form: Form, values: list[str]) -> tuple[str, bool]:
    """Also says whether the call may hold a secret."""
    if _is_sensitive_tool(tool) or _is_sensitive_call(whole, fields):
        return only_keys(form.keys), True
    shown = start_of(written := ", ".join(map(_shown, form.keys, values)))
    if len(whole) > _READ_FOR_SECRETS:
        return quote_arguments(shown) or OMITTED, True
    return shown, "*" in shown and ASSIGNED.search(written) is not None  # its echo would have no name


def remarked_subject(tool: str, arguments: object) -> int | None:
    """The subject of a command with a remark beside it, which a model words anew at each try."""
    if not isinstance(arguments, dict) or not only_remarks_aside(form := form_of(tool, tuple(arguments)), arguments):
        return None
    return _subject(canonical(tool, without_cosmetics(form, arguments)))


@lru_cache(1024)
def _is_sensitive_tool(tool: str) -> bool:
    return is_sensitive(tool[:200]) or _SIGNS_IN(tool) is not None


def _is_sensitive_call(whole: bytes, fields: Mapping[str, object]) -> bool:
    """Of a long call, only the keys are read closely."""
    if len(whole) <= _READ_FOR_SECRETS:
        return is_sensitive(unescape(whole[whole.find(b'",') + 2 :]).decode(errors="replace"))
    keys = str([*fields])
    return len(keys) > _READ_FOR_SECRETS or is_sensitive(keys) or names_secret_plainly(whole)


def _values(fields: Mapping[str, object], form: Form) -> tuple[list[str], list[str], str]:
    """The values as text; those that say whom the call is aimed at, sorted; and the longest."""
    values, aimed, longest = [], [], ""
    for key in form.keys:
        value = fields[key]
        text = value if type(value) is str else _as_text(value)
        values.append(text)
        if key not in form.bodies and not _is_prose(text):
            aimed.append(text)
        if len(text) > len(longest):
            longest = text
    aimed.sort()
    return values, aimed, longest


def _digest_text(content: ToolContent, text: str, whole: bytes) -> tuple[list[bytes], list[bytes]]:
    """Returns its words, and its terms, in which "shelf 3" is one."""
    raw = text.encode("utf-8", "replace")
    words = split(raw)
    content.spaces = text.count(" ")
    if not (numbers := numbers_in(raw)):
        return words, words
    content.template, content.ordinal = crc32(whole.translate(None, DIGITS)), ordinal_of(numbers)
    content.paging = content.paging or "page=" in text or "offset=" in text
    if "sleep" in text:
        content.sleep = sum(float(number) * (60 if minutes else 1) for number, minutes in _SLEEP.findall(raw))
    joined = join_numbered(raw)
    return words, words if joined == raw else split(joined)


def _subject(whole: bytes) -> int:
    if len(whole) >= _SPACING_MATTERS_FROM:
        return crc32(whole)
    return crc32(_SLEEP.sub(b"sleep", whole).translate(None, b" "))  # a longer wait does not make it another call


def _as_text(value: object) -> str:
    if type(value) is int:
        return str(value)
    written = canonical("", value)[4:-1]  # what stands between `["",` and `]`
    return _ends(unescape(written[:10_000]).decode(errors="replace"))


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
