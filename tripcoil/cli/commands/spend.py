"""tripcoil spend"""

from typing import Annotated, Literal

import typer

from tripcoil.cli.client import Client
from tripcoil.cli.listing import AsJson, Limit, cost, print_csv, print_json, print_table
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir

Day = Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="A UTC day, which is included.")]


def command(
    by: Annotated[Literal["workflow", "tenant", "user", "model", "day"], typer.Option()] = "workflow",
    since: Day = "",
    until: Day = "",
    limit: Limit = 30,
    as_csv: Annotated[bool, typer.Option("--csv", help="Every row, by day, tenant, user, workflow and model.")] = False,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Show what models and paid tools have cost."""
    days = {"from": since, "to": until}
    if as_csv:
        return print_csv(Client(url, data_dir).download("spend.csv", **days))
    rows = Client(url, data_dir).get("spend", by=by, limit=limit, **days)["spend"]
    if as_json:
        return print_json(rows)
    cells = ((row["name"], cost(row), row["calls"], row["input_tokens"], row["output_tokens"]) for row in rows)
    return print_table((by, "cost", "calls", "tokens in", "tokens out"), cells, "No model was called.")
