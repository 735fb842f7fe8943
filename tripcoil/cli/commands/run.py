"""tripcoil run"""

import os
import secrets
from contextlib import ExitStack
from http.client import HTTPException
from typing import Annotated

import typer

from tripcoil.cli.client import checked_url, request
from tripcoil.cli.options import DEFAULT_CONTROL_URL, ControlUrl, PolicyFile
from tripcoil.cli.supervisor import ComplianceMonitor, ProcessTree, environment
from tripcoil.cli.terminal import fail, failing_on, show_log, warn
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
    gateway: Annotated[bool, typer.Option("--gateway", help="Send its model calls through a gateway.")] = False,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", show_default="each client's own", help="With --gateway, the provider.")
    ] = None,
    policy: PolicyFile = None,
) -> None:
    """Run an agent, and end it if it ignores a stop (exit status 123) or hangs (124)."""
    if (upstream or policy) and not gateway:
        fail("--upstream and --policy go with --gateway")
    url, otlp = checked_url(url), otlp and checked_url(otlp)
    run, token = secrets.token_hex(12), os.environ.get("TRIPCOIL_AGENT_TOKEN", "").strip()
    with failing_on(ValueError):
        monitor = ComplianceMonitor(
            url, token, run, parse_duration(grace), parse_duration(silence) if silence else None
        )
        env, kill_after_seconds = environment(os.environ, run, url, otlp, workflow), parse_duration(kill_after)
    show_log()
    with ExitStack() as stack:
        is_alone = gateway and url == DEFAULT_CONTROL_URL and (policy is not None or not _answers(url))
        if gateway:
            from tripcoil.cli import gateways

            os.environ["TRIPCOIL_RUN"] = run  # which the Guard sends with its steps
            guard = stack.enter_context(gateways.guard_for(None if is_alone else url, policy))
            upstream = upstream and gateways.checked_upstream(upstream)
            env = dict(os.environ) if is_alone and not otlp else env
            env.pop("TRIPCOIL_OPERATOR_TOKEN", None)
            env |= stack.enter_context(gateways.in_background(guard, env, upstream, workflow or ""))
        if not is_alone:
            monitor.start()
        _supervise(words, env, monitor, kill_after_seconds)


def _answers(url: str) -> bool:
    try:
        request(f"{url}/healthz", "", timeout=2)
    except (OSError, HTTPException):
        return False
    return True


def _supervise(words: list[str], env: dict[str, str], monitor: ComplianceMonitor, kill_after: float) -> None:
    try:
        tree = ProcessTree(words, env)
    except OSError as error:
        warn(f"cannot run {words[0]}: {error.strerror}")
        raise typer.Exit(NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE) from None
    while (status := tree.wait(0.5)) is None:
        if termination := monitor.termination:
            warn(f"ending {words[0]}: {termination.reason}")
            tree.end(kill_after)
            raise typer.Exit(termination.status)
    raise typer.Exit(status)
