"""Gathers the cases of `policy test`, runs them, and prints what failed."""

from pathlib import Path
from typing import NamedTuple

from tripcoil.cli.text import described, heading, paint, say
from tripcoil.detectors.policy import Policy, best_match
from tripcoil.streams.encoders import load_encoder
from tripcoil.streams.policy_source import load_policy
from tripcoil.tuning import TuningError
from tripcoil.tuning.cases import CaseResult, PolicyCase, check, read_cases, shipped_cases, with_any_tool_allowed
from tripcoil.tuning.runs import enforcing

_COMMANDS_SHOWN = 12


class Suite(NamedTuple):
    title: str
    policy: Policy
    cases: list[tuple[PolicyCase, str]]  # each with its workflow


def suite_in(file: Path, policy_file: Path | None, workflow: str | None) -> Suite:
    written = read_cases(file)
    policy_file = policy_file or (file.parent / written.policy if written.policy else None)
    policy = load_policy(policy_file)
    cases = [(case, _workflow(case.workflow or workflow or written.workflow, policy, file)) for case in written.cases]
    return Suite(f"{file} under {policy_file or 'the defaults'}", policy, cases)


def shipped_suites(policy_file: Path | None, workflow: str | None) -> list[Suite]:
    """One for each workflow of the policy."""
    policy, cases = with_any_tool_allowed(load_policy(policy_file)), shipped_cases()
    title = f"The adversarial cases under {policy_file or 'the defaults'}"
    return [
        Suite(f"{title}, workflow {name}" if name else title, policy, [(case, name) for case in cases])
        for name in ([workflow] if workflow else policy.workflows or [""])
    ]


def run_suites(suites: list[Suite], enforce: bool) -> bool:
    passed = failed = 0
    for title, policy, cases in suites:
        heading(title)
        encoder = load_encoder(policy.loops, background=False)
        for case, workflow in cases:
            result = check(case, enforcing(policy) if enforce else policy, workflow, encoder)
            passed, failed = passed + (not result.faults), failed + bool(result.faults)
            _print_result(case, result)
    say()
    say(paint(f"{passed} passed, {failed} failed", "red" if failed else "green"))
    return not failed


def _workflow(named: str | None, policy: Policy, file: Path) -> str:
    """A case that names none must not pass because it met no workflow's limits."""
    if named is not None:
        return named
    if len(policy.workflows) > 1 and best_match(policy.workflows, "") is None:
        raise TuningError(
            f"{file}: say which `workflow` the cases are of; the policy has {', '.join(policy.workflows)}"
        )
    return next(iter(policy.workflows)) if len(policy.workflows) == 1 else ""


def _print_result(case: PolicyCase, result: CaseResult) -> None:
    say(paint("FAIL", "red") if result.faults else paint("ok", "green", 4), paint(case.name), indent=2)
    if result.faults:
        for fault in result.faults[:_COMMANDS_SHOWN]:
            say(paint(fault), indent=8)
        for place, command in result.commands[:_COMMANDS_SHOWN]:
            say(paint(f"{place} triggered", "dim"), described(command), indent=10)
