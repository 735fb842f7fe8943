"""tripcoil erase"""

import sys
from typing import Annotated

import typer

from tripcoil.cli.client import OperatorClient
from tripcoil.cli.listing import AsJson, print_json
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir
from tripcoil.cli.terminal import fail, one_line, warn

LONGEST_WAIT = 3600.0  # seconds; the server writes its whole database anew
ON_KAFKA = (
    "Every control process erases its own copy. With the topics' default settings, Kafka's copies go within hours\n"
    "from the compacted topics, and in about 3 days from the stage topics, 7 from decisions, 14 from history,\n"
    "and 30 from dead-letters and set-aside."
)


def command(
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Every session of this user.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="One session.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Every session and user of this tenant.")] = None,
    reason: Annotated[str, typer.Option("--reason", "-r", help="Why, for the audit log. Required.")] = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Remove a user's, a session's or a tenant's data from the server. Totals stay, without the name."""
    targets = {"user": user, "session": session, "tenant": tenant}
    named = {target: name for target, name in targets.items() if name is not None}
    if len(named) != 1 or not all(name.strip() for name in named.values()):
        fail("name exactly one of --user, --session and --tenant")
    if not reason.strip():
        fail("say why with --reason; it goes in the audit log")
    ((target, name),) = named.items()
    client, whom = OperatorClient(url, data_dir, LONGEST_WAIT), one_line(f"{target} {name}")
    if not yes:
        found = client.post("erasures", named | {"dry_run": True})
        what = f"{whom}: {found['sessions']:,} session(s), and {found['halts']:,} halt(s) in force"
        if not sys.stdin.isatty():
            fail(f"this would erase {what}; add --yes to do it")
        typer.confirm(f"Erase {what}? This cannot be undone.", abort=True, err=True)
    done = client.post("erasures", named | {"reason": reason})
    if not done["found"]:
        warn(f"no session or spend of {whom} was on record; check the spelling, which must be exact")
    if not done["cleared"]:
        warn(
            "the database file is in use or the disk is full; the server keeps trying to clear the erased text from it"
        )
    if as_json:
        return print_json([done])
    print(f"Erased {whom}: {done['sessions']:,} session(s). The audit log has it as {done['id']}, without the name.")
    return print(ON_KAFKA) if done["on_kafka"] else None
