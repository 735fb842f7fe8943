"""tripcoil demo"""

import asyncio
import contextlib
import logging
import os
import tempfile
import threading
from pathlib import Path
from typing import Annotated

import typer
from rich.live import Live

from tripcoil.cli.server import Server, Settings
from tripcoil.cli.terminal import fail
from tripcoil.control.console import console_link
from tripcoil.demo import scripts
from tripcoil.demo.agent import ScriptedAgent
from tripcoil.demo.screen import closing_words, side_by_side

_ANY_PORT = ("127.0.0.1", 0)


def command(
    console: Annotated[bool, typer.Option("--console", help="Add more agents, and leave the console up.")] = False,
    fast: Annotated[bool, typer.Option("--fast", help="Do not slow the agents down for reading.")] = False,
) -> None:
    """Watch a looping agent be cut off while a healthy one finishes. It needs no key and no network."""
    # Settings for the user's real agents and servers must not reach these, nor a proxy come between them.
    for name in [name for name in os.environ if name.startswith(("OTEL_", "TRIPCOIL_"))]:
        del os.environ[name]
    os.environ["no_proxy"] = "*"
    logging.getLogger("tripcoil").setLevel(logging.ERROR)  # the panels show the trips
    with tempfile.TemporaryDirectory(prefix="tripcoil-demo-") as folder, contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_demo(Path(folder), console, pace=0.05 if fast else 0.15))


async def _demo(folder: Path, console: bool, pace: float) -> None:
    policy = folder / "policy.yaml"
    policy.write_text(scripts.POLICY)
    server = Server(Settings(data_dir=folder, otlp_grpc=None, otlp_http=_ANY_PORT, control=_ANY_PORT, policy=policy))
    async with server.running():
        assert server.otlp and server.otlp.http
        otlp, control = server.url(server.otlp.http), server.url(server.control)
        print(f"Two scripted agents export OpenTelemetry traces to tripcoil at {otlp}, and follow its commands.\n")
        cast = [scripts.broken_tool(), scripts.long_healthy_job(), *(scripts.others() if console else [])]
        ending = threading.Event()
        agents = [await asyncio.to_thread(ScriptedAgent, script, otlp, control, pace, ending) for script in cast]
        await _play(agents, ending)
        stuck, healthy = agents[:2]
        if stuck.halt is None or not healthy.finished:
            fail("the demo did not go as it should; please report this")
        print(f"\n{closing_words(stuck, healthy)}", flush=True)
        if console:
            print(f"\nThe console, until Ctrl-C: {console_link(control, server.operator_token)}", flush=True)
            await server.failure()


async def _play(agents: list[ScriptedAgent], ending: threading.Event) -> None:
    threads = [threading.Thread(target=agent.run) for agent in agents]
    with Live(get_renderable=lambda: side_by_side(*agents[:2]), refresh_per_second=10):
        for thread in threads:
            thread.start()
        try:
            await asyncio.to_thread(_join, threads)
        finally:  # after Ctrl-C too, the agents finish exporting while the server is still there
            ending.set()
            await asyncio.to_thread(_join, threads)


def _join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        thread.join()
