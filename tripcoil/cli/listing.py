"""How the commands that read a server ask it, and print what it says."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from tripcoil.cli.client import call_server
from tripcoil.cli.terminal import inert, one_line

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON line for each row.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="The most rows to show.")]
Offset = Annotated[int, typer.Option(min=0, help="Rows to skip.")]
Row = dict[str, Any]

_TARGETS = ("tool", "risk", "session", "workflow", "tenant", "user", "service", "command", "approval", "write")


def fetch(url: str, data_dir: Path, path: str, **params: object) -> bytes:
    given = {name: value for name, value in params.items() if value}
    return call_server(url, data_dir, f"/v1/{path}?{urlencode(given, errors='replace')}")


def read(url: str, data_dir: Path, path: str, **params: object) -> Any:
    return json.loads(fetch(url, data_dir, path, **params))


def print_json(rows: Iterable[Row]) -> None:
    for row in rows:
        print(json.dumps(row))


def print_csv(content: bytes) -> None:
    """As it is for a file; made harmless for a terminal."""
    if sys.stdout.isatty():
        print(inert(content.decode().replace("\r\n", "\n")), end="")
    else:
        sys.stdout.buffer.write(content)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], if_none: str) -> None:
    """No cell is cut or wrapped, so an id can be copied and a line searched."""
    lines = [[one_line(cell) if cell not in (None, "") else "-" for cell in row] for row in rows]
    if not lines:
        print(if_none, file=sys.stderr)
        return
    lines.insert(0, [name.upper() for name in header])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%SZ}"


def cost(counts: Row) -> str:
    """Never $0 for a model with no known price."""
    if counts["unpriced_calls"] and not counts["cost_usd"]:
        return "no price"
    return f"${counts['cost_usd']:,.4f}{'+' if counts['unpriced_calls'] else ''}"


def targets(override: Row) -> str:
    named = [f"{name}={override[name]}" for name in (*_TARGETS, "outcome") if name in override]
    raises = [f"{name}+{amount:g}" for name, amount in override.get("budgets", {}).items()]
    return " ".join([*named, *raises]) or "every agent"


def print_overrides(overrides: list[Row], if_none: str) -> None:
    rows = (
        (
            each["id"],
            when(each["at"]),
            when(each["at"] + each["ttl_seconds"]),
            each["author"],
            each["kind"],
            targets(each),
            each.get("code"),
            each["reason"],
        )
        for each in overrides
    )
    print_table(("id", "made", "ends", "by", "kind", "on", "code", "reason"), rows, if_none)
