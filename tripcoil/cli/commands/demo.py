"""tripcoil demo: runs two scripted agents side by side, and says what the loop would have cost."""

import asyncio
import contextlib
import logging
import os
import tempfile
import threading
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from tripcoil.cli.server import Server, Settings
from tripcoil.cli.terminal import fail
from tripcoil.control.console import console_link
from tripcoil.demo import (
    MODEL,
    OUTPUT_TOKENS,
    POLICY,
    ScriptedAgent,
    broken_tool,
    long_healthy_job,
    others,
    prompt_tokens,
)
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.prices import price
from tripcoil.detectors.usage import Usage

_ANY_PORT = ("127.0.0.1", 0)
LINES = 14
SECONDS_A_REAL_TURN = 5
_COLOURS = {"ok": "green", "error": "red", "nudge": "yellow", "block": "bold magenta", "stop": "bold magenta"}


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
    policy.write_text(POLICY)
    server = Server(Settings(data_dir=folder, otlp_grpc=None, otlp_http=_ANY_PORT, control=_ANY_PORT, policy=policy))
    async with server.running():
        assert server.otlp and server.otlp.http
        otlp, control = server.url(server.otlp.http), server.url(server.control)
        print(f"Two scripted agents export OpenTelemetry traces to tripcoil at {otlp}, and follow its commands.\n")
        cast = [broken_tool(), long_healthy_job(), *(others() if console else [])]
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


def side_by_side(*agents: ScriptedAgent) -> RenderableType:
    grid = Table.grid(expand=True)
    for _ in agents:
        grid.add_column(ratio=1)
    grid.add_row(*map(_panel, agents))
    return grid


def closing_words(stuck: ScriptedAgent, healthy: ScriptedAgent) -> str:
    assert stuck.halt is not None
    hour = _cost(3600 // SECONDS_A_REAL_TURN)
    return (
        f"{stuck.script.session} was stopped by the server "
        f"after {stuck.turns} model calls and ${_cost(stuck.turns):.2f}:\n"
        f"  {stuck.halt.command.reason}.\n"
        f"  Left alone, it would have cost ${hour:,.0f} in its first hour and "
        f"${_cost(48 * 3600 // SECONDS_A_REAL_TURN):,.0f} over a weekend\n"
        f"  (an estimate: {MODEL} at list prices with no cache, a turn every {SECONDS_A_REAL_TURN} s).\n"
        f"{healthy.script.session} finished all {len(healthy.script.moves)} steps, for ${_cost(healthy.turns):.2f}."
    )


def _panel(agent: ScriptedAgent) -> Panel:
    lines = [
        Text.assemble((f"{kind:6}", _COLOURS.get(kind, "")), words, no_wrap=True, overflow="ellipsis")
        for kind, words in agent.lines[-LINES:]
    ]
    state = "stopped" if agent.halt else "finished" if agent.finished else "working"
    return Panel(
        Group(*lines),
        title=agent.script.task,
        subtitle=f"{state}: {agent.turns} model calls, ${_cost(agent.turns):.2f}",
        height=LINES + 2,
        border_style="magenta" if agent.halt else "green" if agent.finished else "none",
    )


def _cost(turns: int) -> float:
    policy = Policy()
    now = time.time()
    return sum(price(policy, MODEL, Usage(prompt_tokens(turn), OUTPUT_TOKENS), now) or 0.0 for turn in range(turns))
