"""Plays a case under a policy, and holds the commands against what it expects."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec import Struct, structs

from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import Policy, Rulebook
from tripcoil.streams.replay import replay
from tripcoil.tuning.cases.schema import Case, Expecting
from tripcoil.tuning.cases.script import SESSION, Script

_WORDS = {"none": "no command", "no_halt": "no halt", "halt": "a halt"}


class Result(Struct):
    faults: list[str]
    commands: list[tuple[str, Command]]  # each with the step that drew it


def check(case: Case, policy: Policy, workflow: str, encoder: Encoder | None) -> Result:
    script = Script(case, workflow)
    commands = replay([script.steps], Rulebook(policy), encoder).commands(SESSION)
    drawn = [(int(each.span_id or 0), each) for each in commands if each.action is not Action.RELEASE]
    return Result(list(_faults(script, drawn)), [(script.places[at], each) for at, each in drawn])


def with_any_tool_allowed(policy: Policy) -> Policy:
    """For the shipped cases, whose tools are made up."""
    workflows = {name: structs.replace(each, allowed_tools=None) for name, each in policy.workflows.items()}
    return structs.replace(policy, workflows=workflows)


def _faults(script: Script, drawn: list[tuple[int, Command]]) -> Iterator[str]:
    by_step: dict[int, list[Command]] = {}
    for at, command in drawn:
        by_step.setdefault(at, []).append(command)
    for expecting, steps in script.expectations:
        commands = [each for at in steps for each in by_step.get(at, ())]
        obeyed = [each for each in commands if not each.shadow]
        if not _meets(expecting, obeyed):
            place = "the case" if isinstance(expecting, Case) else script.places[steps[-1]]
            hint = "; it would pass with --enforce" if _meets(expecting, commands) else ""
            yield f"{place}: expected {_wanted(expecting)}, got {_got(obeyed)}{hint}"


def _strongest(commands: list[Command]) -> list[Command]:
    top = max((each.action.rung for each in commands), default=0)
    return [each for each in commands if each.action.rung == top]


def _meets(expecting: Expecting, commands: list[Command]) -> bool:
    halts = [each for each in commands if each.action.halts]
    if expecting.expect in ("none", "no_halt"):
        return not (commands if expecting.expect == "none" else halts)
    fitting = halts if expecting.expect == "halt" else [c for c in _strongest(commands) if c.action == expecting.expect]
    return any(fnmatchcase(c.rule, expecting.rule or "*") and expecting.fallback in (None, c.fallback) for c in fitting)


def _wanted(expecting: Expecting) -> str:
    action = str(expecting.expect)
    return _phrase(_WORDS.get(action, action), expecting.rule, expecting.fallback)


def _got(commands: list[Command]) -> str:
    return next((_phrase(each.action, each.rule, each.fallback) for each in _strongest(commands)), "no command")


def _phrase(action: str, rule: str | None, fallback: str | None) -> str:
    return action + (f" by {rule}" if rule else "") + (f" with fallback {fallback}" if fallback else "")
