"""How the commands that read a server print what it says."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from tripcoil.cli.terminal import aligned, inert, one_line
from tripcoil.detectors.decisions.overrides import TARGETS

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON line for each row.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="The most rows to show.")]
Offset = Annotated[int, typer.Option(min=0, help="Rows to skip.")]
Row = dict[str, Any]


def print_json(rows: Iterable[Row]) -> None:
    for row in rows:
        print(json.dumps(row))


def print_csv(content: bytes) -> None:
    """As it is for a file; made harmless for a terminal."""
    if sys.stdout.isatty():
        print(inert(content.decode("utf-8-sig").replace("\r\n", "\n")), end="")
    else:
        sys.stdout.buffer.write(content)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], if_none: str) -> None:
    """No cell is cut or wrapped, so an id can be copied and a line searched."""
    lines = [[one_line(cell) if cell not in (None, "") else "-" for cell in row] for row in rows]
    if not lines:
        print(if_none, file=sys.stderr)
        return
    print("\n".join(aligned([[name.upper() for name in header], *lines], gap=2)))


def print_rows(
    rows: list[Row], as_json: bool, header: Sequence[str], cells: Callable[[Row], Sequence[object]], if_none: str
) -> None:
    return print_json(rows) if as_json else print_table(header, map(cells, rows), if_none)


def when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%SZ}"


def dollars(amount: float) -> str:
    """Two digits of even the smallest amount."""
    return f"${amount:,.{max(4, 1 - math.floor(math.log10(abs(amount))))}f}" if amount else "$0"


def cost(counts: Row) -> str:
    """Never $0 for a model with no known price."""
    if counts["unpriced_calls"] and not counts["cost_usd"]:
        return "no price"
    return dollars(counts["cost_usd"]) + (" (estimated)" if counts["unpriced_calls"] else "")


def targets(override: Row) -> str:
    """What an override names, and what it did there."""
    named = [f"{name}={override[name]}" for name in (*TARGETS, "outcome") if name in override]
    named += [f"{name}+{amount:g}" for name, amount in override.get("budgets", {}).items()]
    subject = override.get("subject", {})
    if "tool" in subject:
        named.append(f"{subject['tool']}({subject.get('arguments', '')})")
    if "session" in subject:
        named.append(f"in session {subject['session']}")
    return "; lifted the ".join([" ".join(named) or "every agent", *subject.get("lifted", [])])


def print_overrides(overrides: list[Row], as_json: bool, if_none: str) -> None:
    def cells(made: Row) -> tuple[object, ...]:
        times = when(made["at"]), made["ends"] and when(made["ends"])
        return made["id"], *times, made["author"], made["kind"], made.get("code"), made["reason"], targets(made)

    print_rows(overrides, as_json, ("id", "made", "ends", "by", "kind", "code", "reason", "on"), cells, if_none)
