"""tripcoil policy"""

import json
from pathlib import Path
from typing import Annotated

import typer

from tripcoil.cli.options import Enforce, PolicyFile
from tripcoil.cli.terminal import failing_on, one_line, show_log
from tripcoil.detectors.policy.file import PolicyError, json_schema
from tripcoil.detectors.policy.writing import policy_for, yaml_lines
from tripcoil.streams.policy_source import load_policy
from tripcoil.tuning import TuningError

command = typer.Typer(no_args_is_help=True, help="Check, show and test policy files.")


@command.command()
def check(file: Path) -> None:
    """Say whether a policy file is valid, or where it is not."""
    with failing_on(PolicyError):
        policy = load_policy(file)
    print(one_line(f"{file}: valid; version {policy.version}, mode {policy.mode}, workflows: {len(policy.workflows)}"))


@command.command()
def show(
    file: Annotated[Path | None, typer.Argument(help="With none, the defaults.")] = None,
    workflow: Annotated[str, typer.Option(help="With none, a workflow that has no section of its own.")] = "*",
) -> None:
    """Print the policy that results for a workflow, once every section that matches it is merged."""
    with failing_on(PolicyError):
        policy = load_policy(file)
    print("\n".join(yaml_lines(policy_for(policy, workflow), {})))


@command.command()
def schema() -> None:
    """Print the JSON Schema of a policy file, for editors."""
    print(json.dumps(json_schema(), indent=2))


@command.command()
def test(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files of cases. With none, the shipped adversarial cases run.")
    ] = None,
    policy: PolicyFile = None,
    workflow: Annotated[str | None, typer.Option(help="For cases that name none.")] = None,
    enforce: Enforce = False,
) -> None:
    """Play short runs under a policy, and check the commands that they trigger. Exits with 1 if a case fails."""
    from tripcoil.cli.suites import run_suites, shipped_suites, suite_in  # slow, and `check` needs none of it

    show_log()
    with failing_on(PolicyError, TuningError):
        suites = [suite_in(file, policy, workflow) for file in files] if files else shipped_suites(policy, workflow)
    raise typer.Exit(0 if run_suites(suites, enforce) else 1)


@command.command()
def cases() -> None:
    """Print the shipped adversarial cases, to start your own from."""
    from tripcoil.tuning.cases import shipped_text

    print(shipped_text(), end="")
