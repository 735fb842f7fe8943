"""The commands that ask a running server one question, and print its answer."""

import textwrap
from typing import Annotated, Literal

import typer

from tripcoil.cli.client import OperatorClient
from tripcoil.cli.listing import AsJson, Limit, Offset, Row, cost, dollars, print_csv, print_overrides, print_rows, when
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir
from tripcoil.cli.terminal import fail
from tripcoil.control.console import console_link
from tripcoil.detectors.units import parse_time

Day = Annotated[
    str, typer.Option(metavar="WHEN", help="2027-01-31, 2027-01 or 7d ago. That whole UTC day is included.")
]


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
    by: Annotated[Literal["workflow", "tenant", "user", "model", "day", "tenant-day"], typer.Option()] = "workflow",
    since: Day = "",
    until: Day = "",
    limit: Limit = 30,
    as_csv: Annotated[bool, typer.Option("--csv", help="Every row, by day, tenant, user, workflow and model.")] = False,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Show what models and paid tools have cost, and what halts have saved."""
    days = {"from": since, "to": until}
    for option, written in (("--since", since), ("--until", until)):
        try:
            parse_time(written or "0s", 0)
        except ValueError as error:
            fail(f"{option} {error}")
    if as_csv:
        return print_csv(OperatorClient(url, data_dir).download("spend.csv", **days))
    answer, groups = OperatorClient(url, data_dir).get("spend", by=by, limit=limit, **days), by.split("-")

    def cells(row: Row) -> tuple[object, ...]:
        counts = row["calls"], row["input_tokens"], row["output_tokens"]
        return (
            *(row[name] for name in groups),
            cost(row),
            *counts,
            dollars(row["saved_usd"]),
            dollars(row["ignored_usd"]),
        )

    header = (*groups, "cost", "calls", "tokens in", "tokens out", "saved (estimate)", "spent after halts")
    print_rows(answer["spend"], as_json, header, cells, "No model was called.")
    if not as_json and (answer["saved_usd"] or answer["ignored_usd"]):
        spent, saved, ignored = (dollars(answer[name]) for name in ("cost_usd", "saved_usd", "ignored_usd"))
        print(f"\nSpent {spent} in all, {ignored} of it after halts that were ignored.")
        print(textwrap.fill(f"Halts saved about {saved}, by a cautious estimate. {answer['savings_method']}", 100))
    return None


def audit(
    limit: Limit = 30,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """List every override and erasure and who made it, the newest first."""
    overrides = OperatorClient(url, data_dir).get("audit", limit=limit, offset=offset)["overrides"]
    print_overrides(overrides, as_json, "Nobody has made an override.")


def labels(url: ControlUrl = DEFAULT_CONTROL_URL, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Print the verdicts given in the console, as the CSV that `tripcoil tune` reads."""
    print_csv(OperatorClient(url, data_dir).download("labels.csv"))
