"""The list of commands. `tripcoil --help` shows it without importing any of them."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

COMMANDS = {
    "Get started": {
        "demo": "Watch a loop be cut off while a healthy agent finishes.",
        "scan": "Find the loops in your coding agents' past sessions.",
        "serve": "Start the server.",
        "doctor": "Say what your agents' traces lack.",
    },
    "Make an agent obey": {
        "gateway": "Guard any agent, in any language, by its model calls.",
        "run": "Run an agent, and end it if it ignores a stop.",
        "hook": "Answer a hook event of Claude Code, Gemini CLI or Codex.",
        "mcp": "Put an MCP server's tools under a Guard.",
    },
    "Operate a server": {
        "console": "Print a link to the web console.",
        "sessions": "List sessions, the worst first, or show one.",
        "override": "Stop, release or steer agents.",
        "approvals": "List the actions that wait for approval.",
        "dead-letters": "List the runs that were stopped.",
        "spend": "Show what models and paid tools have cost.",
        "audit": "List every override and who made it.",
        "erase": "Remove a user's, a session's or a tenant's data.",
        "token": "Make and revoke named tokens.",
        "repartition": "Move a Kafka deployment to more partitions.",
    },
    "Work on a policy": {
        "policy": "Check and test policy files.",
        "replay": "Show what a policy would have done to past runs.",
        "explain": "Show one session's evidence, step by step.",
        "labels": "Export the verdicts given in the console.",
        "tune": "Find better settings from past runs.",
    },
}
QUERIES = {"console", "approvals", "dead-letters", "spend", "audit", "labels"}  # the others have a module each


def app_for(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    asked = next((word for word in arguments if not word.startswith("-")), None)
    for group, summaries in COMMANDS.items():
        for name, summary in summaries.items():
            if name == asked and name != "hook":  # `main` starts that one
                _load(app, name)
            else:
                app.command(name, help=summary, rich_help_panel=group)(lambda: None)
    return app


def _load(app: typer.Typer, name: str) -> None:
    module, function = ("queries", name.replace("-", "_")) if name in QUERIES else (name, "command")
    command = getattr(import_module(f"tripcoil.cli.commands.{module}"), function)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:  # the options after the program that `run` is given are that program's
        app.command(name, context_settings={"allow_interspersed_args": name != "run"})(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tripcoil {version('tripcoil')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A monitor and circuit breaker for LLM agents."""
