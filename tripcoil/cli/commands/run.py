"""tripcoil run"""

import os
import secrets
from typing import Annotated

import typer

from tripcoil.cli.client import checked_url
from tripcoil.cli.options import DEFAULT_CONTROL_URL, ControlUrl
from tripcoil.cli.supervisor import ComplianceMonitor, ProcessTree, environment
from tripcoil.cli.terminal import failing_on, show_log, warn
from tripcoil.detectors.units import parse_duration

NOT_EXECUTABLE, NOT_FOUND = 126, 127  # as in a shell


def command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments, after `--`.")],
    url: ControlUrl = DEFAULT_CONTROL_URL,
    otlp: Annotated[
        str | None, typer.Option(metavar="URL", show_default="port 4318 of the server", help="Where it exports to.")
    ] = None,
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="The policy's workflow.")] = None,
    grace: Annotated[str, typer.Option(metavar="TIME", help="How long it may go on after a stop.")] = "30s",
    silence: Annotated[
        str | None, typer.Option(metavar="TIME", help="End it if it reports nothing for this long in mid-turn.")
    ] = None,
    kill_after: Annotated[str, typer.Option(metavar="TIME", help="From SIGTERM to SIGKILL.")] = "10s",
) -> None:
    """Run an agent, and end it if it ignores a stop (exit status 123) or hangs (124)."""
    url, otlp = checked_url(url), otlp and checked_url(otlp)
    run, token = secrets.token_hex(12), os.environ.get("TRIPCOIL_AGENT_TOKEN", "").strip()
    with failing_on(ValueError):
        monitor = ComplianceMonitor(
            url, token, run, parse_duration(grace), parse_duration(silence) if silence else None
        )
        env, kill_after_seconds = environment(os.environ, run, url, otlp, workflow), parse_duration(kill_after)
    try:
        tree = ProcessTree(words, env)
    except OSError as error:
        warn(f"cannot run {words[0]}: {error.strerror}")
        raise typer.Exit(NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE) from None
    show_log()
    monitor.start()
    while (status := tree.wait(0.5)) is None:
        if termination := monitor.termination:
            warn(f"ending {words[0]}: {termination.reason}")
            tree.end(kill_after_seconds)
            raise typer.Exit(termination.status)
    raise typer.Exit(status)
