"""tripcoil replay"""

import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tripcoil.cli.offline import history
from tripcoil.cli.offline.history import Kafka, LabelsFile, Since, TraceFiles, Until
from tripcoil.cli.offline.review_text import print_review
from tripcoil.cli.options import DEFAULT_DATA_DIR, DataDir, Enforce, PolicyFile
from tripcoil.cli.terminal import fail, failing_on, show_log
from tripcoil.streams.policy_source import load_policy
from tripcoil.streams.replay import Replay
from tripcoil.tuning.figures import Rate, percent
from tripcoil.tuning.labels import with_verdicts
from tripcoil.tuning.review import Review
from tripcoil.tuning.runs import enforcing
from tripcoil.tuning.sources import replay_under


def _ceiling(of_what: str) -> Any:
    help_text = f"Exit with 1 if more than this share of {of_what}."
    return typer.Option(parser=history.share_of, metavar="SHARE", help=help_text, rich_help_panel="For CI")


def command(
    files: TraceFiles = None,
    policy: PolicyFile = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A policy to compare with; `default` for the defaults.")
    ] = None,
    labels_file: LabelsFile = None,
    enforce: Enforce = False,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    kafka: Kafka = None,
    since: Since = None,
    until: Until = None,
    show: Annotated[int, typer.Option(min=0, metavar="N", help="The most runs in each list.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per session.")] = False,
    scorecard: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the scorecard as JSON.")] = None,
    max_halted: Annotated[float | None, _ceiling("runs is halted")] = None,
    max_false_alarms: Annotated[float | None, _ceiling("healthy runs is halted")] = None,
    max_misses: Annotated[float | None, _ceiling("stuck runs is not halted")] = None,
    max_changed: Annotated[float | None, _ceiling("runs has another verdict than with --against")] = None,
) -> None:
    """Show what a policy would have done to past runs."""
    show_log()
    ceilings = {"halted": max_halted, "false_alarms": max_false_alarms, "misses": max_misses, "changed": max_changed}
    asked = {name: ceiling for name, ceiling in ceilings.items() if ceiling is not None}
    if "changed" in asked and not against:
        fail("--max-changed needs --against")
    paths = [None if against == Path("default") else against, policy] if against else [policy]
    with history.failing_on_bad_input():
        policies = [enforcing(each) if enforce else each for each in map(load_policy, paths)]
        labels = history.labels_in(labels_file)
        source, verdicts = history.open_history(files, data_dir, kafka, history.window_of(since, until))
        with history.progress_bar() as progress:
            replays = replay_under(source, policies, progress)
    history.warn_of_gaps(source, replays[-1], labels)
    if as_json:
        _print_json(replays)
    if as_json and not (asked or scorecard):
        return
    with history.progress_bar() as progress:
        progress("Scoring", None)
        review = Review(replays, with_verdicts(labels, verdicts), show)
    if not as_json:
        print_review(review, [str(path or "the defaults") for path in paths])
    if scorecard:
        with failing_on(OSError):
            scorecard.write_bytes(msgspec.json.format(msgspec.json.encode(review.as_json())) + b"\n")
    _hold_to(asked, {**review.scorecards[-1].total.rates, "changed": review.changed})


def _print_json(replays: list[Replay]) -> None:
    *against, replay = replays
    for summary in replay.archive.summaries():
        compared = {"against": against[0].archive.commands(summary.session)} if against else {}
        sys.stdout.buffer.write(msgspec.json.encode(replay.archive.report(summary) | compared) + b"\n")


def _hold_to(ceilings: dict[str, float], rates: dict[str, Rate]) -> None:
    """A check that had nothing to count must not pass."""
    passed = True
    for name, ceiling in ceilings.items():
        rate, option = rates.get(name, Rate()), f"--max-{name.replace('_', '-')}"
        if not rate.of:
            needed = {"false_alarms": "run is labelled healthy or succeeded", "misses": "run is labelled stuck"}
            fail(f"{option} cannot be checked: no {needed.get(name, 'run was found')}")
        over = rate.hits > ceiling * rate.of + 1e-9
        print(f"tripcoil: {option} {percent(ceiling)} {'failed' if over else 'held'}: {rate}", file=sys.stderr)
        passed = passed and not over
    raise typer.Exit(0 if passed else 1)
