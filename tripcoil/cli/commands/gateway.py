"""tripcoil gateway"""

import asyncio
import contextlib
import os
import signal
from typing import Annotated

import typer

from tripcoil.cli.gateways import checked_upstream, guard_for
from tripcoil.cli.options import PolicyFile, address
from tripcoil.cli.terminal import fail, failing_on, show_log
from tripcoil.detectors.units import parse_duration
from tripcoil.gateway.conversations import Conversations
from tripcoil.gateway.proxy import listen as listening


def command(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The provider, such as https://api.openai.com.")],
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where agents reach it.")] = "127.0.0.1:4320",
    url: Annotated[
        str | None, typer.Option(envvar="TRIPCOIL_URL", show_default="none", help="The server's control address.")
    ] = None,
    policy: PolicyFile = None,
    workflow: Annotated[
        str, typer.Option(metavar="NAME", envvar="TRIPCOIL_WORKFLOW", help="For requests that name no workflow.")
    ] = "",
    wait: Annotated[str | None, typer.Option(metavar="TIME", help="How long a call waits for approval.")] = None,
) -> None:
    """Guard any agent by its model calls. Set the agent's base URL to this address."""
    upstream, (host, port) = checked_upstream(upstream), address("--listen", listen)
    show_log()
    with failing_on(ValueError), guard_for(url, policy) as guard:
        conversations = Conversations(guard, parse_duration(wait) if wait else None)
        try:
            asyncio.run(_serve(conversations, upstream, host, port, workflow))
        except OSError as error:
            fail(f"cannot listen on {listen}: {os.strerror(error.errno) if error.errno and error.errno > 0 else error}")


async def _serve(conversations: Conversations, upstream: str, host: str, port: int, workflow: str) -> None:
    ended, token = asyncio.Event(), os.environ.get("TRIPCOIL_AGENT_TOKEN", "").strip()
    for number in signal.SIGINT, signal.SIGTERM:
        with contextlib.suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, ended.set)
    async with listening(conversations, upstream, host, port, token, workflow) as port:
        print(f"tripcoil gateway: http://{f'[{host}]' if ':' in host else host}:{port} -> {upstream}", flush=True)
        await ended.wait()
