"""tripcoil mcp"""

import asyncio
import logging
import os
import re
import secrets
from importlib.util import find_spec
from typing import Annotated
from urllib.parse import urlsplit

import typer

from tripcoil.cli.options import PolicyFile
from tripcoil.cli.terminal import fail, failing_on, show_log, warn
from tripcoil.detectors.units import parse_duration

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):\s*([\x20-\x7e]*)", re.ASCII)


def _label(name: str, about: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="NAME", envvar=f"TRIPCOIL_{name}", help=about)
    return option


def command(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="A server on stdio and its arguments, after `--`.")
    ] = None,
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="A server on streamable HTTP.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="For --upstream. ${NAME} is a variable's value.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(envvar="TRIPCOIL_URL", show_default="none", help="The server's control address.")
    ] = None,
    policy: PolicyFile = None,
    workflow: Annotated[str, _label("WORKFLOW", "The policy's workflow.")] = "mcp",
    tenant: Annotated[str, _label("TENANT", "The tenant, for daily caps.")] = "",
    user: Annotated[str, _label("USER", "The user, for daily caps.")] = "",
    session: Annotated[str, typer.Option(metavar="ID", show_default="a new one", help="The session's id.")] = "",
    wait: Annotated[str, typer.Option(metavar="TIME", help="How long a paused call waits.")] = "0s",
    turn_gap: Annotated[str, typer.Option(metavar="TIME", help="A turn ends after this long with no call.")] = "1m",
) -> None:
    """Put an MCP server's tools under a Guard. Give this command to the client in place of the server's own."""
    if bool(words) == bool(upstream):
        fail("name one MCP server: a command after `--`, or --upstream URL")
    if header and not upstream:
        fail("--header goes with --upstream")
    if not find_spec("mcp"):
        fail("mcp needs the official SDK, which is the extra `mcp`: install tripcoil[mcp]")
    from tripcoil.gateway import mcp_transport
    from tripcoil.gateway.mcp import McpRelay
    from tripcoil.guard.api import Guard

    show_log()
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # its errors quote whole messages
    with failing_on(ValueError, OSError):
        if upstream and not (urlsplit(upstream).scheme in ("http", "https") and urlsplit(upstream).hostname):
            fail("--upstream takes a URL such as https://example.com/mcp")
        headers, times = dict(map(_header, header or ())), (parse_duration(wait), parse_duration(turn_gap))
        guard = Guard(url or None, policy=policy)
    labels = {"tripcoil.workflow": workflow, "tripcoil.tenant": tenant, "tripcoil.user": user}
    relay = McpRelay(guard, session or f"mcp-{secrets.token_hex(8)}", labels, *times)
    server = mcp_transport.reached(upstream, headers, relay) if upstream else mcp_transport.started(words or [])
    try:
        with guard:
            asyncio.run(mcp_transport.serve(relay, server))
    except mcp_transport.ServerGone as error:
        warn(f"lost the MCP server: {error}")
        raise typer.Exit(1) from None


def _header(given: str) -> tuple[str, str]:
    """Errors do not quote it, since it may hold a key."""
    if unset := [name for name in re.findall(r"\$\{(\w+)\}", given) if name not in os.environ]:
        fail(f"--header names the variable {unset[0]}, which is not set")
    if not (found := _HEADER.fullmatch(re.sub(r"\$\{(\w+)\}", lambda name: os.environ[name[1]], given).strip())):
        fail("--header takes 'Name: value', in ASCII and on one line")
    return found[1], found[2]
