"""Hints from the names of a tool and its parameters. They sharpen the rules, which also work with none."""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from tripcoil.detectors.content.records import Intent
from tripcoil.detectors.content.words import split

_MECHANICS = {"timeout", "timeout_ms", "timeout_seconds", "nonce", "idempotency_key", "idempotencyKey"}
_REASONS = {"explanation", "reason", "reasoning", "rationale", "justification"}
_REMARKS = _REASONS | {"description", "thought"}
_COMMANDS = {"command", "cmd", "script", "code", "query", "sql", "url"}
_BODIES = {"body", "text", "message", "content", "subject", "title", "summary", "comment", "answer", "result"}
_OPERATIONS = {"command", "action", "op", "operation", "method", "tool_name"}
_WRAPPERS = {"arguments", "args"}
_PAGING = {"page", "offset", "cursor", "after", "skip", "page_token", "pageToken", "next_token", "nextToken"}
_VERBS = {
    Intent.WAIT: "sleep wait pause delay",
    Intent.NOTE: "think thinking thought scratchpad scratch todo todos reflect note plan",
    Intent.FINISH: "done finish final completion terminate",
    Intent.READ: "get list read search find view fetch lookup query show describe status check poll grep open next",
    Intent.EDIT: "edit write patch replace apply update set save delete remove move rename",
    Intent.EFFECT: "send create post submit publish refund charge pay buy book notify reply invite issue place "
    "schedule",
}
_INTENT_OF = {verb: intent for intent, verbs in _VERBS.items() for verb in verbs.split()}
_NAME_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HANDS_OFF = re.compile(r"transfer.?(?:back.?)?to(?!.?(?:acc|sav))|hand.?(?:off|over)", re.IGNORECASE)
_LONGEST, _LONGEST_OPERATION = 1000, 40  # characters of names


class Form(Struct, frozen=True):
    intent: Intent
    words: tuple[bytes, ...]  # of the names
    keys: tuple[str, ...]  # those that are not cosmetic
    bodies: frozenset[str]  # those that hold what is said, rather than to whom
    paging: bool
    operation: str | None  # the parameter by which one tool does many jobs
    wrapper: str | None  # the parameter that holds the arguments of another tool


def form_of(tool: str, keys: tuple[str, ...]) -> Form:
    return _cached_form(tool, keys) if len(keys) <= 32 and len(tool) <= _LONGEST else _form(tool, keys)


def intent_of(form: Form, fields: Mapping[str, object]) -> Intent:
    job = fields[form.operation] if form.operation else None
    if type(job) is str and len(job) <= _LONGEST_OPERATION and " " not in job:
        return form_of(job, ()).intent or form.intent
    return form.intent


def without_cosmetics(form: Form, fields: Mapping[str, object]) -> Mapping[str, object]:
    """`fields` itself, if none is cosmetic."""
    if len(form.keys) < len(fields):
        fields = {key: fields[key] for key in form.keys}
    if form.wrapper and isinstance(inner := fields[form.wrapper], dict) and not _MECHANICS.isdisjoint(inner):
        return {**fields, form.wrapper: {key: inner[key] for key in inner if key not in _MECHANICS} or inner}
    return fields


def only_remarks_aside(form: Form, fields: Mapping[str, object]) -> bool:
    """Whether some arguments are cosmetic, and all of those are remarks. A longer timeout may well help."""
    aside = fields.keys() - form.keys
    return bool(aside) and aside <= _REMARKS


def hands_off(tool: str) -> bool:
    return form_of(tool, ()).intent is Intent.HANDOFF


def _form(tool: str, keys: tuple[str, ...]) -> Form:
    # A remark beside a command is cosmetic, as is the reason for a refund; elsewhere either may be the whole point.
    intent = _intent(tool[:_LONGEST])
    cosmetic = _MECHANICS | (_REASONS if intent is Intent.EFFECT else set())
    if not _COMMANDS.isdisjoint(keys):
        cosmetic |= _REMARKS
    kept = tuple(key for key in keys if key not in cosmetic) or keys
    words = split(" ".join([tool, *map(str, keys)])[:_LONGEST].encode(errors="replace"))
    operation = next((key for key in keys if key in _OPERATIONS), None)
    wrapper = next((key for key in keys if key in _WRAPPERS), None)
    bodies = frozenset(key for key in kept if key in _BODIES or key in _REMARKS)
    return Form(intent, tuple(words), kept, bodies, not _PAGING.isdisjoint(keys), operation, wrapper)


_cached_form = lru_cache(2048)(_form)


def _intent(tool: str) -> Intent:
    """The first verb decides: `get_plan` reads, and `mail_send` sends."""
    parts = [part.lower() for part in _NAME_PARTS.findall(tool)]
    intents = [_INTENT_OF[part] for part in parts if part in _INTENT_OF]
    if _HANDS_OFF.search(tool):
        return Intent.HANDOFF
    if intents[:2] == [Intent.EDIT, Intent.NOTE] or tool.lower().endswith("thinking"):
        return Intent.NOTE
    if intents[:1] == [Intent.EFFECT] and "file" in parts:
        return Intent.EDIT
    return intents[0] if intents else Intent.UNKNOWN
