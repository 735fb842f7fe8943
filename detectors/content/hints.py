"""Guesses from the words of hints.json. They only sharpen the evidence, which is also computed with none of them."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import pairwise
from pkgutil import get_data

import msgspec

from tripcoil.detectors.content.records import Intent, Tone
from tripcoil.detectors.content.words import split

_LISTS = msgspec.json.decode(get_data("tripcoil.detectors.content", "hints.json") or b"")
_A_STATUS, _A_SENTENCE, _A_PARAGRAPH = 4, 24, 40  # words
_NAME_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HANDS_OFF = re.compile(r"transfer.?(?:back.?)?to(?!.?(?:acc|sav))|hand.?(?:off|over)", re.IGNORECASE)
_HOLLOW = re.compile(rb"\[\s*\]|^\W*(?:none|null)\W*$", re.IGNORECASE).search
_NO_COMPLAINTS = re.compile(rb"(?i:%s)\W{1,6}\[\s*\]" % _LISTS["complaints"].replace(" ", "|").encode())
_RAISED = re.compile(rb"Error: (?<=[a-zA-Z]Error: )").search  # such as KeyError
_LONGEST_NAME = 200  # characters


def _words(name: str) -> frozenset[bytes]:
    return frozenset(split(_LISTS[name].encode()))


def _phrases(name: str) -> frozenset[tuple[bytes, ...]]:
    return frozenset(tuple(split(each.encode())[-2:]) for each in _LISTS[f"{name}_phrases"].split("|"))


_FAILURE, _EMPTY, _PENDING, _DONE = map(_words, ("failure", "empty", "pending", "done"))
_FAILURE_PAIRS, _EMPTY_PAIRS, _PENDING_PAIRS, _HARMLESS = map(_phrases, ("failure", "empty", "pending", "harmless"))
_ANY_PAIR = _FAILURE_PAIRS | _EMPTY_PAIRS | _PENDING_PAIRS | _HARMLESS
EFFECT_WORDS, INPUT_WORDS, PAGING_WORDS, STOPWATCH_WORDS = map(_words, ("effect", "input", "paging", "stopwatch"))
_MECHANICS, _REASONS, _REMARKS, _COMMANDS, _BODIES, _OPERATIONS = (
    frozenset(_LISTS[name].split()) for name in ("mechanics", "reasons", "remarks", "commands", "bodies", "operations")
)
_INTENT_OF = {verb: Intent[intent] for intent, verbs in _LISTS["verbs"].items() for verb in verbs.split()}


def tone_of(text: bytes, words: list[bytes], own: Collection[bytes], flagged: bool) -> Tone:
    """Of a short result. `own` are those of its words that do not echo the call."""
    pairs = _ANY_PAIR.intersection(pairwise(words))
    said = set(own).difference(*(pairs & _HARMLESS))
    opening = said if len(said) <= _A_PARAGRAPH else said.intersection(words[:_A_SENTENCE])
    says_failure = not (_FAILURE.isdisjoint(opening) and _FAILURE_PAIRS.isdisjoint(pairs))
    raised = _RAISED(text) is not None  # a flagged failure names its type, whatever it goes on to say
    # A failure may mention anything in passing, so there a lone word counts only as a bare status.
    a_status = not says_failure and len(said) <= (_A_STATUS + raised if flagged or raised else _A_PARAGRAPH)
    is_prose = len(words) > _A_PARAGRAPH and b"{" not in text  # in which any word may occur
    if (
        not _PENDING_PAIRS.isdisjoint(pairs)
        or text.startswith(b"Waiting")
        or (a_status and not is_prose and not _PENDING.isdisjoint(said))
    ):
        return Tone.PENDING
    if flagged or says_failure or raised:
        return Tone.FAILURE
    if len(said) > _A_SENTENCE:
        return Tone.PLAIN
    denies = not (_EMPTY.isdisjoint(said) and _EMPTY_PAIRS.isdisjoint(pairs))
    if not _DONE.isdisjoint(said):
        return Tone.PLAIN if denies else Tone.DONE
    return Tone.EMPTY if denies or (_HOLLOW(text) and _HOLLOW(_NO_COMPLAINTS.sub(b"x", text))) else Tone.PLAIN


def tone_of_long(first_words: list[bytes], flagged: bool) -> Tone:
    """A long result may mention anything, so only its opening counts."""
    opening = first_words[:_A_STATUS]
    return Tone.FAILURE if flagged or tone_of(b"", opening, opening, False) is Tone.FAILURE else Tone.PLAIN


class Form(msgspec.Struct, frozen=True):
    """What the names of a tool and of its parameters suggest."""

    intent: Intent
    words: tuple[bytes, ...]  # of the names
    keys: tuple[str, ...]  # those that are not cosmetic
    bodies: frozenset[str]  # those that hold what is said, rather than to whom
    operation: str | None  # the parameter by which one tool does many jobs
    only_remarks: bool  # some keys are cosmetic, and all of those are remarks. A longer timeout may well help


def form_of(tool: str, keys: tuple[str, ...]) -> Form:
    return _cached_form(tool, keys) if len(keys) <= 32 and len(tool) <= _LONGEST_NAME else _form(tool, keys)


def intent_of(form: Form, fields: Mapping[str, object]) -> Intent:
    job = fields[form.operation] if form.operation else None
    if type(job) is str and len(job) <= _LONGEST_NAME and (form.operation == "action" or " " not in job):
        return form_of(job.partition(" ")[0], ()).intent or form.intent
    return form.intent


def hands_off(tool: str) -> bool:
    return form_of(tool, ()).intent is Intent.HANDOFF


def _form(tool: str, keys: tuple[str, ...]) -> Form:
    # A remark beside a command is cosmetic, as is the reason for a refund; elsewhere either may be the whole point.
    intent, remarks = _intent(tool[:_LONGEST_NAME]), _REASONS | _REMARKS
    cosmetic = remarks if not _COMMANDS.isdisjoint(keys) else _REASONS if intent is Intent.EFFECT else frozenset()
    kept = tuple(key for key in keys if key not in cosmetic and key not in _MECHANICS) or keys
    words = split(" ".join([tool, *map(str, keys)])[: 5 * _LONGEST_NAME].encode(errors="replace"))
    operation = next((key for key in keys if key in _OPERATIONS), None)
    only_remarks = len(kept) < len(keys) and _MECHANICS.isdisjoint(keys)
    return Form(intent, tuple(words), kept, (_BODIES | remarks).intersection(kept), operation, only_remarks)


_cached_form = lru_cache(2048)(_form)


def _intent(tool: str) -> Intent:
    """The first verb decides: `get_plan` reads, and `mail_send` sends."""
    parts = [part.lower() for part in _NAME_PARTS.findall(tool)]
    intents = [_INTENT_OF[part] for part in parts if part in _INTENT_OF]
    if _HANDS_OFF.search(tool):
        return Intent.HANDOFF
    if intents[:2] == [Intent.EDIT, Intent.NOTE] or tool.lower().endswith("thinking"):
        return Intent.NOTE
    if Intent.INPUT in intents and intents[0] is not Intent.READ:
        return Intent.EDIT if "file" in parts else Intent.INPUT
    if intents[:1] == [Intent.EFFECT] and "file" in parts:
        return Intent.EDIT
    return intents[0] if intents else Intent.UNKNOWN
