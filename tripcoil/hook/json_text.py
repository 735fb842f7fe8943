"""Adds to and removes from JSON text, leaving its comments, layout and spelling as they are."""

import json
import re
from typing import Any

Path = tuple[str | int, ...]

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")
_value_at = json.JSONDecoder().raw_decode


def without_comments(text: str) -> str:
    """Everything else stays where it was, so that positions and line numbers hold."""
    return _COMMENT.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def appended(text: str, path: Path, value: object, key: str | None = None) -> str:
    """With a last item added to the array at `path`, or with `key` a last member to the object."""
    opening, closing, members = _container(text, path)
    newline = "\r\n" if "\r\n" in text else "\n"
    unit = found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "
    item = ("" if key is None else f'"{key}": ') + json.dumps(value, indent=unit, ensure_ascii=False)
    item = f"\n{item}".replace("\n", newline + unit * (len(path) + 1))
    end = len(text[:closing].rstrip())
    if members:
        return f"{text[: members[-1][3]]},{text[members[-1][3] : end]}{item}{text[end:]}"
    return text[:end] + item + (newline + unit * len(path)) * (closing == opening + 1) + text[end:]


def removed(text: str, path: Path) -> str:
    """It undoes `appended`, apart from blank space between two empty brackets."""
    opening, closing, members = _container(text, path[:-1])
    at = max(index for index, member in enumerate(members) if member[0] == path[-1])
    start, end = len(text[: members[at][1]].rstrip()), members[at][3]
    if len(members) == 1 and not (text[opening + 1 : start] + text[end:closing]).strip():
        return text[: opening + 1] + text[closing:]
    plain = without_comments(text)
    if plain[start - 1] != text[start - 1] and "\n" not in text[end : _skip(plain, end)]:
        start = members[at][1]  # what follows must not join the line of a comment
    if at + 1 < len(members):
        comma = plain.index(",", end)
        return text[:start] + text[end:comma] + text[comma + 1 :]
    comma = plain.index(",", members[at - 1][3]) if at else start
    return text[:comma] + text[comma + 1 : start] + text[end:]


def _container(text: str, path: Path) -> tuple[int, int, list[tuple[Any, int, int, int]]]:
    """Where its brackets are, and each member's key or index, start, start of its value, and end."""
    plain = without_comments(text)
    opening = _skip(plain, 0)
    for step in (*path, None):
        members: list[tuple[Any, int, int, int]] = []
        at = _skip(plain, opening + 1)
        while plain[at] not in "]}":
            key, after = _value_at(plain, at) if plain[opening] == "{" else (len(members), at)
            members.append((key, at, value := _skip(plain, after), _value_at(plain, value)[1]))
            at = _skip(plain, members[-1][3])
        if step is not None:  # of two equal keys, the last counts
            opening = next(member[2] for member in reversed(members) if member[0] == step)
    return opening, at, members


def _skip(plain: str, at: int) -> int:
    found = _BETWEEN.match(plain, at)
    return found.end() if found else at
