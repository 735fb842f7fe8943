"""tripcoil override"""

import re
import textwrap
from enum import StrEnum
from typing import Annotated

import typer

from tripcoil.cli.client import OperatorClient
from tripcoil.cli.listing import AsJson, Row, print_json, print_overrides, targets, when
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir
from tripcoil.cli.terminal import fail, failing_on, one_line, warn
from tripcoil.detectors.decisions.overrides import KINDS, Outcome, OverrideSpec
from tripcoil.detectors.units import parse_duration

KindChoice = StrEnum("KindChoice", [name.replace("_", "-") for name in (*KINDS, "list")])  # type: ignore[misc]
Target = Annotated[str | None, typer.Option(metavar="NAME", rich_help_panel="Targets")]


def command(
    kind: Annotated[KindChoice, typer.Argument(metavar="KIND", help="One of the above.")],
    name: Annotated[
        str | None, typer.Argument(help="A name, an id (see `tripcoil approvals`) or a write's key.")
    ] = None,
    reason: Annotated[str, typer.Option("--reason", "-r", help="Why, for the audit log. Required.")] = "",
    lasting: Annotated[str, typer.Option("--for", metavar="DURATION", help="When it ends: 15m, 2h, 1d.")] = "1h",
    code: Annotated[str | None, typer.Option(help="A reason code or a ticket.")] = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="LIMIT=AMOUNT", help="For raise-budget, such as cost_usd=5.")
    ] = None,
    outcome: Annotated[Outcome | None, typer.Option(help="For resolve.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it would do nothing yet.")] = False,
    session: Target = None,
    workflow: Target = None,
    tenant: Target = None,
    user: Target = None,
    tool: Target = None,
    risk: Target = None,
    service: Target = None,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    client = OperatorClient(url, data_dir)
    if kind == "list":
        in_force = client.get("overrides", limit=1000)["overrides"]
        return print_overrides(in_force, as_json, "No override is in force.")
    if not reason.strip():
        fail("say why with --reason; it goes in the audit log")
    named = {"session": session, "workflow": workflow, "tenant": tenant, "user": user, "tool": tool}
    named |= {"risk": risk and risk.upper(), "service": service, "code": code, "outcome": outcome}
    if name is not None:
        usual = next(iter(KINDS[kind.replace("-", "_")].targets))
        if usual == "all" or named.get(usual) is not None:
            fail(f"{kind} does not know what to do with {name!r}")
        named[usual] = name
    with failing_on(ValueError):
        asked = {"kind": kind.replace("-", "_"), "reason": reason, "ttl_seconds": parse_duration(lasting)}
    made = client.post("overrides", asked | named | {"budgets": _raises(add or []), "force": force})
    if made["warning"]:
        warn(made["warning"])
    return print_json([made]) if as_json else _confirm(kind, made)


def _usage(name: str, kind: OverrideSpec) -> str:
    usual, *others = kind.targets
    words = name.replace("_", "-") + ("" if usual == "all" else f" {usual.upper()}")
    text = kind.targets[usual] + (f" Other targets: --{', --'.join(others)}." if others else "")
    return textwrap.fill(f"{words:21} {text}", 78, subsequent_indent=" " * 22, break_on_hyphens=False)


command.__doc__ = "\n".join(
    [
        "Stop, release or steer agents.\n\n\b",
        *map(_usage, KINDS, KINDS.values()),
        f"{'list':21} Lists the overrides in force.",
    ]
)


def _raises(written: list[str]) -> dict[str, float]:
    found = [re.fullmatch(r"(\w+)=(\d*\.?\d+)", each) for each in written]
    if not all(found):
        fail("--add takes LIMIT=AMOUNT, such as cost_usd=5 or steps=100")
    return {each[1]: float(each[2]) for each in found if each}


def _confirm(kind: str, made: Row) -> None:
    until = f", until {when(made['ends'])}" if made["ends"] else ""
    print(one_line(f"{kind} {targets(made)}{until} (id {made['id']})"))
