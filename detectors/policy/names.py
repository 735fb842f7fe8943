"""Refuses names that were typed or pasted in a way that would match nothing. Each function raises ValueError."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tripcoil.detectors.loops.registry import BUILT_IN
from tripcoil.detectors.policy.budget_limits import BACKSTOPS
from tripcoil.detectors.policy.schema import Budgets, DailyCaps
from tripcoil.detectors.rule_names import Rule, RuleKind, split_rule

# The rules whose mode a policy can set.
RULES = (
    *(detector.rule for detector in BUILT_IN),
    *map(RuleKind.BUDGET.rule, (*Budgets.__struct_fields__, "max_calls", "budget_usd")),
    *map(RuleKind.CAP.rule, BACKSTOPS),
    *(payer.rule(name) for payer in (RuleKind.TENANT, RuleKind.USER) for name in DailyCaps.__struct_fields__),
    *(rule.value for rule in Rule if split_rule(rule)[0] is not RuleKind.OVERRIDE),
)
_CURLY_QUOTED = re.compile(r"[“”„‘’‚«»]\s*(.*?)\s*[“”‘’«»]")
_SEPARATOR = re.compile(r"[,;|、\n](?![^\[]*\])")  # but not within a glob's [...]
_NO_GLOB = re.compile(r"^\^|\\[*.]|\w\(\)$|^\[.*, .*\]$")  # a regular expression, a call or a quoted list
_LOOKALIKE_CATEGORIES = ("Cf", "Cc", "Zs", "Zl", "Zp", "Pd", "Pi", "Pf")


def without_curly_quotes(text: str) -> str:
    found = _CURLY_QUOTED.fullmatch(text)
    return found[1] if found else text


def split_names(text: str) -> list[str]:
    """`search, read` is two names."""
    if re.search(r"\{.*,.*\}", text):
        raise ValueError(f"a glob has no braces, so list each name of {text!r}")
    return [without_curly_quotes(name.strip()) for name in _SEPARATOR.split(text) if name.strip()]


def check_characters(name: str) -> None:
    """Word processors and web pages put in characters that only look like the typed ones, or like nothing."""
    if name != name.strip(" "):
        raise ValueError(f"{name!r} begins or ends with a space")
    if _NO_GLOB.search(name):
        raise ValueError(f"{name!r} would match nothing: write a bare name or a glob such as refund_*, one to an item")
    for at, character in enumerate(name):
        if character.isascii():
            continue
        around = f" {name} "[at : at + 3 : 2]
        category = unicodedata.category(character)
        is_lookalike = (
            category in _LOOKALIKE_CATEGORIES
            or character in "−∗•\N{VARIATION SELECTOR-16}"
            or unicodedata.decomposition(character).startswith("<wide>")
        )
        is_ordinary = (
            any(not each.isascii() and unicodedata.category(each)[0] in "LMS" for each in around)  # another script
            or (category == "Pd" and around == "  " and 0 < at < len(name) - 1)
            or (character == "’" and around.isalpha())
        )
        if is_lookalike and not is_ordinary:
            raise ValueError(
                f"{name!r} has the character U+{ord(character):04X} ({unicodedata.name(character, 'unnamed').lower()});"
                f" retype it, or if it is meant, write \\u{ord(character):04x} within double quotes"
            )


def check_unquoted_item(name: str, is_alone: bool) -> None:
    """`search read` may be two names, or one such as CrewAI's `Search the internet`."""
    words = name.split()
    looks_like_several = all(re.search(r"[_*]", word) for word in words) or (is_alone and name != name.capitalize())
    if len(words) > 1 and looks_like_several:
        raise ValueError(f'write [{", ".join(words)}] for several names, or "{name}" in quotes for one')


def check_rule(pattern: str, plugins: Iterable[str]) -> None:
    if any(fnmatchcase(rule, pattern) for rule in RULES):
        return
    if any(plugins) and "." not in pattern:  # only a plug-in knows the name of its rule
        return
    close = [rule for rule in RULES if rule.startswith(f"{pattern}.") or rule.endswith(f".{pattern}")]
    if close := close or get_close_matches(pattern.lower(), RULES, 1):
        raise ValueError(f"no such rule; did you mean {' or '.join(f'`{rule}`' for rule in close)}?")
    raise ValueError(f"no such rule; the rules are {', '.join(RULES)}")
