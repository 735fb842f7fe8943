"""The two agents side by side, and what the loop would have cost."""

import time

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from tripcoil.demo.agent import MODEL, OUTPUT_TOKENS, ScriptedAgent, prompt_tokens
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.prices import price
from tripcoil.detectors.usage import Usage

LINES = 14
SECONDS_A_REAL_TURN = 5
_COLOURS = {"ok": "green", "error": "red", "nudge": "yellow", "block": "bold magenta", "stop": "bold magenta"}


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
