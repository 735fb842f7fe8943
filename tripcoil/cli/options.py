"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tripcoil.cli.terminal import fail

DEFAULT_DATA_DIR = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "tripcoil"
DEFAULT_CONTROL_URL = "http://127.0.0.1:4319"

PolicyFile = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE", help="A policy file, instead of the defaults.")
]
Enforce = Annotated[bool, typer.Option("--enforce", help="Judge as if nothing were in shadow or soft mode.")]
DataDir = Annotated[
    Path,
    typer.Option(
        metavar="DIR",
        envvar="TRIPCOIL_DATA_DIR",
        show_default="~/.local/state/tripcoil",
        help="The server's data folder.",
    ),
]
ControlUrl = Annotated[str, typer.Option("--url", envvar="TRIPCOIL_URL", help="The server's control address.")]
TokensFile = Annotated[
    Path | None,
    typer.Option(
        "--tokens",
        metavar="FILE",
        envvar="TRIPCOIL_TOKENS",
        show_default="tokens.json in the data folder",
        help="The named tokens.",
    ),
]


def address(option: str, written: str) -> tuple[str, int]:
    host, _, port = written.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        fail(f"{option} takes HOST:PORT, not {written!r}")
    return host.strip("[]") or "127.0.0.1", int(port)
