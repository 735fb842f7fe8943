"""Colour and columns. Text from traces goes through `paint`, which makes it inert; a pipe gets no colour."""

from collections.abc import Iterable, Sequence
from typing import Literal

import typer

from tripcoil.cli.terminal import aligned, inert, one_line
from tripcoil.detectors.command import Action, Command
from tripcoil.tuning.figures import amount, dollars
from tripcoil.tuning.runs import RunTotals

Style = Literal["plain", "bold", "dim", "red", "yellow", "green"]


def paint(text: object, tone: Style = "plain", width: int = 0) -> str:
    shown = one_line(text).ljust(width)
    if tone in ("red", "yellow", "green"):
        return typer.style(shown, fg=tone)
    return shown if tone == "plain" else typer.style(shown, bold=tone == "bold" or None, dim=tone == "dim" or None)


def say(*parts: str, indent: int = 0) -> None:
    typer.echo((" " * indent + "  ".join(filter(None, parts))).rstrip())


def heading(title: str, aside: str = "") -> None:
    say()
    say(paint(title, "bold"), aside and paint(aside, "dim"))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    first, *rest = aligned([[inert(cell).replace("\n", " ") for cell in row] for row in (header, *rows)], gap=3)
    if first:
        say(typer.style(first, dim=True), indent=2)
    for line in rest:
        say(line, indent=2)


def tone_of(command: Command) -> Style:
    return "green" if command.action is Action.RELEASE else "red" if command.action.halts else "yellow"


def described(command: Command) -> str:
    ending = f"; ends with {command.fallback}" if command.fallback else ""
    action = paint(f"{command.action} (shadow)" if command.shadow else command.action, tone_of(command))
    return f"{action} {paint(f'{command.rule}:', 'dim')} {paint(command.reason + ending)}"


def costs_of(usage: RunTotals) -> list[str]:
    """Its tokens and its dollars, where they are known."""
    tokens = [f"{amount(usage.tokens)} tokens"] if usage.tokens else []
    return [*tokens, dollars(usage.cost_usd)] if usage.cost_usd else tokens
