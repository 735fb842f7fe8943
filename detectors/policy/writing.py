"""Writes a policy as YAML that reads back the same."""

import glob
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import yaml
from msgspec import structs

from tripcoil.detectors.policy.merge import defaults_of, is_glob, keys_set, with_explicit
from tripcoil.detectors.policy.names import RULES
from tripcoil.detectors.policy.rules import CompiledPolicy
from tripcoil.detectors.policy.schema import Policy
from tripcoil.detectors.units import Duration, Section, Size, format_duration, format_size

KeyPath = tuple[str, ...]  # of a setting in the policy's file

_PLAIN = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)


def policy_for(policy: Policy, workflow: str) -> Policy:
    """The policy with one workflow, whose section holds all that it inherits."""
    compiled = CompiledPolicy(policy)
    rules = compiled.rules_for(workflow)
    mode = rules.workflow.mode or policy.mode
    named = [rule for modes in (policy.rules, rules.workflow.rules) for rule in modes if not is_glob(rule)]
    merged = structs.replace(
        rules.workflow,
        mode=mode,
        rules={rule: rules.mode_of(rule) for rule in (*RULES, *named) if rules.mode_of(rule) != mode},
        loops=rules.workflow.loops and with_explicit(rules.loops, keys_set(policy.loops)),
        tools={name: with_explicit(tool, ["approval"]) for name, tool in rules.workflow.tools.items()},
    )
    return structs.replace(
        policy,
        workflows={workflow if workflow in policy.workflows else glob.escape(workflow): merged},
        tenants={name: compiled.caps_for("tenant", name) for name in policy.tenants},
        users={name: compiled.caps_for("user", name) for name in policy.users},
    )


def yaml_lines(policy: Policy, comments: dict[KeyPath, str]) -> Iterator[str]:
    """Keys that were not set are left out, unless they have a comment."""

    def lines(entries: dict[str, Any], path: KeyPath) -> Iterator[str]:
        for key, value in entries.items():
            here, start = (*path, key), f"{'  ' * len(path)}{_scalar(key)}:"
            comment = f"  # {comments[here]}" if here in comments else ""
            inner = given(value, here) if isinstance(value, Section) else value
            if isinstance(inner, dict):
                yield f"{start}{'' if inner else ' {}'}{comment}"
                yield from lines(inner, here)
            else:
                yield f"{start} {_scalar(inner)}{comment}"

    def given(section: Section, path: KeyPath) -> dict[str, Any]:
        wanted = {*keys_set(section), *(key[len(path)] for key in comments if key[:-1][: len(path)] == path)}
        kinds = {each.name: each.type for each in structs.fields(section)}
        keys = (key for key in defaults_of(type(section)) if key in wanted)
        return {key: _with_unit(getattr(section, key), kinds[key]) for key in keys}

    return lines({"version": policy.version} | given(policy, ()), ())


class _Unquoted(str):
    pass


def _with_unit(value: Any, kind: Any) -> Any:
    if value is not None and kind in (Duration, Duration | None):
        return _Unquoted(format_duration(value))
    return _Unquoted(format_size(value)) if kind == Size else value


def _scalar(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_scalar, value))}]"
    if isinstance(value, str):
        plain = _PLAIN.fullmatch(value) and yaml.safe_load(value) == value and value.lower() not in ("all", "none")
        if plain or isinstance(value, _Unquoted):
            return value
        quoted = str(yaml.safe_dump(value, default_style='"', width=math.inf)).strip()
        # The reader does not split or trim a name that has an escape in it.
        return re.sub(r'[,;|]|(?<=^") | (?="$)', lambda found: f"\\x{ord(found[0]):02x}", quoted)
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else format(Decimal(repr(value)), "f")
    return json.dumps(value)
