"""What a command may quote of a call or a result.

Commands reach webhooks, logs and other agents, so everything is left out unless it is known to be harmless.
"""

import re
from collections.abc import Callable
from itertools import chain

from tripcoil.detectors.content.masking import MASK
from tripcoil.detectors.content.sensitive import name_parts, word_set

OMITTED = "…"

# One `key=value` of an excerpt. The value is quoted, compact JSON, or one word.
_FIELD = re.compile(
    r"""([A-Za-z_][\w.-]{0,39})=("[^"]*(?:"|$)|[\[{](?:"(?:\\.|[^"\\])*+"|[^\s"])*?|[^\s"\[{]\S*?|)(?:, |$)""", re.ASCII
).match
_RANDOM = r"\d[A-Za-z]+\d|[a-z][A-Z]\w?[A-Z\d]"  # a path may be that of a link
# The values that may be quoted, by the last word of their key.
_QUOTABLE_UNDER = {
    "id uuid ref reference sku order invoice ticket issue job task run build pr item record batch version commit sha "
    "branch payment charge": r"(?=.*\d)(?:(?!.*\d{9})[\w#:.-]{1,40}|[\da-f-]{36})",
    "page offset limit index line count amount quantity port timeout seconds": r"-?\d{1,6}(?:\.\d{1,2})?",
    "path file filename filepath dir directory folder cwd": rf"(?!.*(?:{_RANDOM}|\d{{5}}|//))[\w./:-]{{1,100}}",
    "action op operation method mode direction button command cmd tool": r"[A-Za-z_-]{1,24}",
    "key keys": r"(?i:(?:(?:ctrl|control|alt|shift|meta|cmd)\+)*"
    r"(?:(?:arrow|page_?)?(?:up|down|left|right)|enter|return|tab|esc|escape|space|backspace|delete|home|end|f\d\d?))",
}
_QUOTABLE = {key: re.compile(shape, re.ASCII) for keys, shape in _QUOTABLE_UNDER.items() for key in keys.split()}
_HARMLESS = re.compile(r"true|false|null|\d{1,3}|[A-Z]{1,5}-\d{1,6}|[A-Z]\d{1,3}", re.ASCII).fullmatch
_FREE_TEXT = word_set("text value input content message body answer code keys age")
_PROGRAM = re.compile(r'"([a-z][a-z\d-]{0,15}) ').match
_HOST = re.compile(r'"?(https?://(?![\w.-]*\d[a-z]+\d)[a-z\d.-]{1,60}(?::\d+)?)(?:([/?#].)|/?$)').match
# Each word with its digits and without. Shorter ones, such as the INV of INV-7, name nobody.
_NAMES = re.compile(r"(?=([A-Za-z]{4,}\d*))([A-Za-z]+)").findall

_STATUS_WORDS = word_set(
    "a an the is are was be been has have to of for in on at by with or and no not too many yet already again later "
    "please try retry cannot can could does did must may error errors exception failed failure fatal invalid bad "
    "wrong incorrect unknown unexpected unsupported missing required denied forbidden unauthorized refused rejected "
    "declined expired exceeded exhausted reached blocked locked closed reset aborted cancelled unavailable unreachable "
    "overloaded busy down timeout timed out deadline found exist exists such empty none null true false ok success "
    "done created updated deleted sent accepted pending queued running waiting ready progress processing http status "
    "code exit internal server service gateway upstream connection connect host network dns tls ssl certificate "
    "request requests response rate limit quota permission access authentication login password token syntax parse "
    "argument arguments parameter field type value format file directory command module table column element page "
    "user result results matches rows conflict duplicate insufficient funds temporarily maintenance database"
)
_STATUS = re.compile(
    r"(?P<code>(?:(?<![^\[(])|(?<=HTTP )|(?<=rror )|(?<=rror: )|(?<=tatus )|(?<=code )|(?<=code: )|(?<=tatus\":)"
    r"|(?<=returned ))[45]\d\d(?![\w-]))"
    r"|(?P<kind>\b(?:[A-Z][A-Za-z]{1,30}(?:Error|Exception)|E(?:CONN|TIMED|NO)[A-Z]+)\b)"
    r"|[^\s\"'`,:;()\[\]{}]+"
)


def quote_call(tool: str, excerpt: str, is_typed: Callable[[str], bool] | None = None) -> str:
    """The call as a person would write it, such as `refund(order=A-7, note=…)`.

    `is_typed` says whether a word was in a prompt.
    """
    shown = quote_arguments(excerpt, is_typed and (lambda word: word.lower() not in tool.lower() and is_typed(word)))
    return f"{tool}({shown})" if shown else tool


def quote_arguments(excerpt: str, is_typed: Callable[[str], bool] | None = None) -> str:
    """The keys of an excerpt, with those values that are ids, small numbers, paths or names of operations."""
    fields, at = [], 0
    while found := _FIELD(excerpt, at):
        key, value = found.groups()
        if value != MASK:
            shown = _quotable(key, value)
            typed = is_typed is not None and any(word not in key and is_typed(word) for word in chain(*_NAMES(shown)))
            fields.append(f"{key}={OMITTED if typed else shown}")
        at = found.end()
    return ", ".join([*fields, OMITTED] if fields and at < len(excerpt) else fields)


def quote_result(text: str) -> str:
    """Only its status codes, exception names and stock words, since a result may echo anything."""
    words: list[str] = []
    for found in _STATUS.finditer(text):
        if found.lastgroup or found[0].rstrip(".!").lower() in _STATUS_WORDS:
            words.append(found[0])
        elif words[-1:] != [OMITTED]:
            words.append(OMITTED)
    return " ".join(words)


def _quotable(key: str, value: str) -> str:
    kind = "".join(name_parts(key)[-1:])
    if kind in ("command", "cmd") and (program := _PROGRAM(value)):
        return f'"{program[1]} {OMITTED}"'
    if kind in ("url", "uri", "endpoint") and (host := _HOST(value)):  # any other part of a link may be its secret
        return f"{host[1]}/{OMITTED}" if host[2] else host[1]
    shape = None if "session" in key.lower() else _QUOTABLE.get(kind)  # whoever has a session's id may be signed in
    return value if (shape and shape.fullmatch(value)) or (kind not in _FREE_TEXT and _HARMLESS(value)) else OMITTED
