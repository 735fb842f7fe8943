"""tripcoil policy"""

import json
from pathlib import Path

import typer

from tripcoil.cli.terminal import failing_on, one_line
from tripcoil.detectors.policy.file import PolicyError, json_schema
from tripcoil.streams.policy_source import load_policy

command = typer.Typer(no_args_is_help=True, help="Check and test policy files.")


@command.command()
def check(file: Path) -> None:
    """Say whether a policy file is valid, or where it is not."""
    with failing_on(PolicyError):
        policy = load_policy(file)
    print(one_line(f"{file}: valid; version {policy.version}, mode {policy.mode}, workflows: {len(policy.workflows)}"))


@command.command()
def schema() -> None:
    """Print the JSON Schema of a policy file, for editors."""
    print(json.dumps(json_schema(), indent=2))
