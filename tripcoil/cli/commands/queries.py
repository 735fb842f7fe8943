"""The commands that ask a running server one question, and print its answer."""

from typing import Annotated, Literal

import typer

from tripcoil.cli.client import OperatorClient
from tripcoil.cli.listing import AsJson, Limit, Offset, Row, cost, print_csv, print_overrides, print_rows, when
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir
from tripcoil.control.console import console_link

Day = Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="A UTC day, which is included.")]


def console(url: ControlUrl = DEFAULT_CONTROL_URL, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Print a link that opens the web console, signed in. It holds your token."""
    client = OperatorClient(url, data_dir)
    client.get("status")  # a link that would not work is no use
    print(console_link(client.url, client.token))


def approvals(
    as_json: AsJson = False, url: ControlUrl = DEFAULT_CONTROL_URL, data_dir: DataDir = DEFAULT_DATA_DIR
) -> None:
    """List the actions that wait for `tripcoil override approve` or `reject`."""
    staged = OperatorClient(url, data_dir).get("approvals")["approvals"]
    header = ("id", "session", "risk", "lapses", "action")
    print_rows(staged, as_json, header, _approval_cells, "Nothing waits for approval.")


def _approval_cells(approval: Row) -> tuple[str, ...]:
    claim = approval["claim"]
    action = f"{claim['tool']}({claim['arguments']})"
    return approval["id"], approval["session"], f"R{claim['risk']}", when(approval["until"]), action


def dead_letters(
    limit: Limit = 30,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """List the runs that were stopped, with the writes that they had made."""
    letters = OperatorClient(url, data_dir).get("dead-letters", limit=limit, offset=offset)["dead_letters"]
    header = ("stopped", "session", "cost", "rule", "reason", "writes")
    print_rows(letters, as_json, header, _letter_cells, "No run has been stopped.")


def _letter_cells(letter: Row) -> tuple[str, ...]:
    stop = letter["command"]
    writes = "; ".join(map(_write, letter["actions"]))
    return when(letter["at"]), stop["session"], cost(letter["counts"]), stop["rule"], stop["reason"], writes


def _write(write: Row) -> str:
    advice = f" [tripcoil override resolve {write['key']}]" if write["state"] == "unknown" and write.get("key") else ""
    return f"{write['state']} {write['tool']}({write['arguments']}){advice}"


def spend(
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
        return print_csv(OperatorClient(url, data_dir).download("spend.csv", **days))
    rows = OperatorClient(url, data_dir).get("spend", by=by, limit=limit, **days)["spend"]
    header = (by, "cost", "calls", "tokens in", "tokens out")
    return print_rows(rows, as_json, header, _spend_cells, "No model was called.")


def _spend_cells(row: Row) -> tuple[object, ...]:
    return row["name"], cost(row), row["calls"], row["input_tokens"], row["output_tokens"]


def audit(
    limit: Limit = 30,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """List every override and who made it, the newest first."""
    overrides = OperatorClient(url, data_dir).get("audit", limit=limit, offset=offset)["overrides"]
    print_overrides(overrides, as_json, "Nobody has made an override.")


def labels(url: ControlUrl = DEFAULT_CONTROL_URL, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Print the verdicts given in the console, as the CSV that `tripcoil tune` reads."""
    print_csv(OperatorClient(url, data_dir).download("labels.csv"))
