"""Digests a call: what it is about, and whom it is aimed at."""

import re
from collections.abc import Mapping
from functools import lru_cache
from zlib import crc32

from tripcoil.detectors.content.excerpts import ASSIGNED, EXCERPT_LENGTH, only_keys, start_of
from tripcoil.detectors.content.hints import INPUT_WORDS, PAGING_WORDS, Form, form_of, intent_of
from tripcoil.detectors.content.quotes import OMITTED, quote_arguments
from tripcoil.detectors.content.records import Intent, ToolContent
from tripcoil.detectors.content.sensitive import is_sensitive, names_secret_plainly
from tripcoil.detectors.content.signature import canonical, signature_of
from tripcoil.detectors.content.words import DIGITS, is_unspaced, join_numbered, sketch, split, unescape

MAX_TERMS = 32
_READ_UP_TO = 400  # characters at each end of the values
_SPACING_MATTERS_FROM = 300  # bytes; an edit may change only the indentation
_READ_FOR_SECRETS = 1000  # bytes of a call; a longer one is taken to hold a secret somewhere
_SENTENCE, _A_KEY_PRESS = 4, 12  # words
_A_NAME = re.compile(r"[^\W\d][\w.:/-]{0,63}").fullmatch
_SIGNS_IN = re.compile(r"(?<![a-z])(?:log|sign).?[io]n(?![a-z])|authenticate|vault|keychain", re.IGNORECASE).search
_SLEEP = re.compile(rb"(?:sleep\W{1,3}(?:seconds )?|duration\W{1,3}(?=\d\d))(\d{1,6}(?:\.\d+)?)(m\b)?")
Fields = Mapping[str, object]


def digest_arguments(
    content: ToolContent, tool: str, arguments: object, excerpts: bool
) -> tuple[set[bytes], str, bool]:
    """Fills in the call's half of `content`.

    Returns what a result might echo: its words, its values, and whether those may hold a secret.
    """
    whole = b"" if arguments is None else canonical(tool, arguments)
    outer = arguments if whole and isinstance(arguments, dict) else {"": arguments}
    worker, fields = _routed(tool, outer)
    form = form_of(worker, tuple(fields))
    content.tool, content.intent = crc32(worker.encode(errors="replace")), intent_of(form, fields)
    if not whole:
        return {*form.words}, "", arguments is not None or _is_sensitive_tool(tool)
    values = _values(fields, form)
    secret = len(whole) > _READ_FOR_SECRETS
    if excerpts:
        content.arguments_excerpt, secret = _excerpt(tool, whole, outer, values if fields is outer else None)
    content.call = signature_of(whole)
    if fields is not outer or len(form.keys) < len(fields):
        whole = _without_cosmetics(worker, fields, form)
    content.subject, content.template = _subject(whole), crc32(whole.translate(None, DIGITS))
    aimed = [value for key, value in zip(form.keys, values, strict=True) if key not in form.bodies and _is_name(value)]
    content.target = crc32("\n".join(sorted(aimed)).encode(errors="replace"), content.tool)
    text = "\n".join(values)
    raw = _ends(text).encode(errors="replace")
    words = {*split(raw)}
    numbers = [*filter(bytes.isdigit, words)]
    content.terms = sketch(split(join_numbered(raw)) if numbers else words, MAX_TERMS)
    content.wordy = len(aimed) < len(values) and len(words) >= _SENTENCE
    content.ordinal = sum(map(int, numbers)) % 10**12
    if "sleep" in text or "duration" in text:
        content.sleep = sum(float(number) * (60 if minutes else 1) for number, minutes in _SLEEP.findall(raw))
    if not (content.intent or INPUT_WORDS.isdisjoint(words)) and len(words) < _A_KEY_PRESS:
        content.intent = Intent.INPUT
    words.update(form.words)
    content.paging = not PAGING_WORDS.isdisjoint(words)
    return words, text, secret


def arguments_excerpt(tool: str, arguments: object) -> str:
    """The excerpt alone, which is less than half the work of a digest."""
    whole = canonical(tool, arguments)
    return _excerpt(tool, whole, arguments if isinstance(arguments, dict) else {"": arguments})[0] if whole else ""


def remarked_subject(tool: str, arguments: object) -> int | None:
    """The subject of a command with a remark beside it, which a model words anew at each try."""
    if not isinstance(arguments, dict):
        return None
    worker, fields = _routed(tool, arguments)
    form = form_of(worker, tuple(fields))
    return _subject(_without_cosmetics(worker, fields, form)) if form.only_remarks else None


def _routed(tool: str, fields: Fields) -> tuple[str, Fields]:
    """The tool that does the work, and its arguments. A generic tool takes only names and one object."""
    if not 1 < len(fields) <= 3:
        return tool, fields
    names, inner = [], None
    for value in fields.values():
        if inner is None and type(value) is dict:
            inner = value
        elif type(value) is str and _A_NAME(value):
            names.append(value)
        else:
            return tool, fields
    return (tool, fields) if inner is None else (" ".join([*names[::-1], tool]), inner)


def _without_cosmetics(tool: str, fields: Fields, form: Form) -> bytes:
    return canonical(tool, {key: fields[key] for key in form.keys})


def _excerpt(tool: str, whole: bytes, fields: Fields, values: list[str] | None = None) -> tuple[str, bool]:
    """Also says whether the call may hold a secret."""
    form = form_of(tool, tuple(fields))
    if _is_sensitive_tool(tool) or _is_sensitive_call(whole, fields):
        return only_keys(form.keys), True
    shown = start_of(written := ", ".join(map(_shown, form.keys, values or _values(fields, form))))
    if len(whole) > _READ_FOR_SECRETS:
        return quote_arguments(shown) or OMITTED, True
    return shown, "*" in shown and ASSIGNED.search(written) is not None  # its echo would have no name


@lru_cache(1024)
def _is_sensitive_tool(tool: str) -> bool:
    return is_sensitive(tool[:200]) or _SIGNS_IN(tool) is not None


def _is_sensitive_call(whole: bytes, fields: Fields) -> bool:
    """Of a long call, only the keys are read closely."""
    if len(whole) <= _READ_FOR_SECRETS:
        return is_sensitive(unescape(whole[whole.find(b'",') + 2 :]).decode(errors="replace"))
    keys = str([*fields])
    return len(keys) > _READ_FOR_SECRETS or is_sensitive(keys) or names_secret_plainly(whole)


def _values(fields: Fields, form: Form) -> list[str]:
    return [value if type(value := fields[key]) is str else _as_text(value) for key in form.keys]


def _subject(whole: bytes) -> int:
    if len(whole) >= _SPACING_MATTERS_FROM:
        return crc32(whole)
    return crc32(_SLEEP.sub(b"sleep", whole).translate(None, b" "))  # a longer wait does not make it another call


def _as_text(value: object) -> str:
    if type(value) is int:
        return str(value)
    written = canonical("", value)[4:-1]  # what stands between `["",` and `]`
    return unescape(written[:10_000]).decode(errors="replace")


def _is_name(value: str) -> bool:
    return value.count(" ", 0, 200) < _SENTENCE - 1 and (len(value) <= 12 or value.isascii() or not is_unspaced(value))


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
