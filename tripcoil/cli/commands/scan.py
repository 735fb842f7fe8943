"""tripcoil scan"""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tripcoil.cli import history
from tripcoil.cli.history import Since
from tripcoil.cli.options import PolicyFile
from tripcoil.cli.terminal import fail, failing_on, show_log, warn
from tripcoil.cli.text import described, heading, paint, say
from tripcoil.streams.policy_source import load_policy
from tripcoil.tuning import scan_report
from tripcoil.tuning.scan import Findings, find_transcripts, scan, transcript_folders
from tripcoil.tuning.sources import FileSource


def command(
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Files or folders. With none, your Claude Code, Codex and Gemini CLI transcripts."),
    ] = None,
    since: Since = None,
    policy: PolicyFile = None,
    show: Annotated[int, typer.Option(min=0, metavar="N", help="The most loops to list.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as one JSON object.")] = False,
    report: Annotated[
        Path | None, typer.Option("--report", "--html", metavar="FILE.html", help="Also write a page with timelines.")
    ] = None,
) -> None:
    """Find the loops in your coding agents' past sessions, and what they wasted. Nothing leaves this machine."""
    show_log()
    if report and report.suffix.lower() not in (".html", ".htm"):
        fail(f"the report's name must end in .html, and {report} does not")
    with history.failing_on_bad_input(), failing_on(OSError):
        chosen, window = load_policy(policy), history.window_of(since, None)
        found, files = Findings(), paths or find_transcripts(window.since)
        if files:
            with history.progress_bar() as progress:
                found = scan(source := FileSource(files, window), chosen, show, progress)
            for warning in source.warnings:
                warn(warning)
        else:
            folders = ", ".join(map(str, transcript_folders()))
            warn(f"there are no transcripts{' of that age' * bool(since)} in {folders}; name a file or a folder")
        if report:
            report.touch(mode=0o600)  # it quotes transcripts
            report.write_text(scan_report.report(found), encoding="utf-8")
    if as_json:
        fields = msgspec.structs.asdict(found) | {"remedy": scan_report.remedy(found)}
        sys.stdout.buffer.write(msgspec.json.encode(fields) + b"\n")
    elif files:
        _print(found, paths, report)


def _print(found: Findings, paths: list[str] | None, report: Path | None) -> None:
    say(paint(scan_report.headline(found), "bold"))
    say(paint(scan_report.verdict(found), "dim"))
    if 0 < len(found.loops) < found.loops_found:
        heading(f"The worst {len(found.loops)}", f"--show {found.loops_found} lists them all")
    for number, loop in enumerate(found.loops, 1):
        heading(f"{number}. {scan_report.title_of(loop)}", scan_report.place_of(loop))
        halted = scan_report.call_of(loop)
        say(paint(halted.call), paint(halted.result and f"-> {halted.result}", "dim"), indent=3)
        say(described(loop.command), indent=3)
        say(paint(scan_report.saving_of(loop), "dim"), indent=3)
    say()
    if remedy := scan_report.remedy(found):
        say("To stop the next one:", paint(remedy, "bold"), paint("and keep `tripcoil serve` running", "dim"))
    elif found.loops_found:
        say("To stop the next one:", paint("tripcoil serve", "bold"), paint("and give the agent a Guard", "dim"))
    if found.loops:
        places = paths or [str(folder) for folder in transcript_folders() if folder.is_dir()]
        say("To see why, step by step:", paint(shlex.join(["tripcoil", "explain", found.loops[0].session, *places])))
    if report or found.loops:
        say(paint(f"Wrote {report}" if report else "Add --report scan.html for the timelines.", "dim"))
