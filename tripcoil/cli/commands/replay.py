"""tripcoil replay"""

import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tripcoil.cli import history
from tripcoil.cli.history import Kafka, LabelsFile, Since, TraceFiles, Until
from tripcoil.cli.options import DEFAULT_DATA_DIR, DataDir, Enforce, PolicyFile
from tripcoil.cli.terminal import fail, failing_on, show_log
from tripcoil.cli.text import costs_of, described, heading, paint, say, table, tone_of
from tripcoil.detectors.command import Action
from tripcoil.streams.policy_source import load_policy
from tripcoil.streams.replay import Replay
from tripcoil.tuning.figures import Rate, dollars, percent, plural
from tripcoil.tuning.runs import ReplayedRun, enforcing, is_halt
from tripcoil.tuning.scorecard import Review, Scorecard, TopN, percentile_rows, verdict_rows

_ACTIONS_SHOWN = 8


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
        window = history.window_of(since, until)
        source = history.source_of(files, data_dir, kafka, window)
        replays, labels = history.replay_history(policies, source, labels_file)
    if as_json:
        _print_json(replays)
    if as_json and not (asked or scorecard):
        return
    with history.progress_bar() as progress:
        progress("Scoring", None)
        review = Review(replays, labels, show)
    if not as_json:
        _print_review(review, [str(path or "the defaults") for path in paths])
    if scorecard:
        with failing_on(OSError):
            scorecard.write_bytes(msgspec.json.format(msgspec.json.encode(review.as_json())) + b"\n")
    _check_ceilings(asked, {**review.scorecards[-1].total.rates, "changed": review.changed})


def _print_json(replays: list[Replay]) -> None:
    *against, replay = replays
    for summary in replay.history.summaries():
        compared = {"against": against[0].history.commands(summary.session)} if against else {}
        sys.stdout.buffer.write(msgspec.json.encode(replay.history.report(summary) | compared) + b"\n")


def _check_ceilings(ceilings: dict[str, float], rates: dict[str, Rate]) -> None:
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


def _print_review(review: Review, names: Sequence[str]) -> None:
    """The runs worth reading first, and the scorecards last, where the eye ends up. `names` are the policies'."""
    total = review.scorecards[-1].total
    if not total.runs:
        say("There are no agent runs in this history.")
        return
    say(paint(f"Replayed {plural(total.runs, 'run')} under {' and under '.join(names)}."))
    if len(names) > 1:
        _print_changes(review, names)
    else:
        _print_runs("Runs that triggered a command", review.notable)
    _print_runs("Healthy runs that were halted", review.false_alarms)
    _print_runs("Stuck runs that were missed", review.misses)
    workflows = review.by_workflow()
    for name, cards in workflows:
        _print_cards(f"Workflow {name or '(unnamed)'}", cards, names)
    if len(workflows) > 1:
        _print_cards("All workflows", [each.total for each in review.scorecards], names)
    say()
    if total.unpriced_calls:
        say(
            paint(f"Spend is estimated for {plural(total.unpriced_calls, 'model call')} with no price or usage.", "dim")
        )
    if total.rates["halted_in_shadow"].hits:
        say(paint("Add --enforce to score the rules that are in shadow.", "dim"))
    say(paint("To see why, step by step: tripcoil explain SESSION, with the same history and policy.", "dim"))


def _print_cards(title: str, cards: Sequence[Scorecard], names: Sequence[str]) -> None:
    heading(title, plural(cards[-1].runs, "run"))
    table(["", *names] if len(names) > 1 else ["", ""], verdict_rows(cards))
    say()
    table(["p50 / p95 / p99", "as recorded", *(f"with {name}" for name in names)], percentile_rows(cards))


def _print_runs(title: str, runs: TopN[ReplayedRun]) -> None:
    if runs.items:
        heading(title, _how_many(len(runs.items), runs.count))
    for run in runs.items:
        _print_title(run)
        _print_commands(run)


def _print_changes(review: Review, names: Sequence[str]) -> None:
    changes = review.changes
    if not changes.count:
        heading("Both policies halt the same runs.")
    elif changes.items:
        heading("Runs whose verdict changes", _how_many(len(changes.items), changes.count))
    for before, after in changes.items:
        _print_title(after)
        if halt := after.halt or before.halt:
            say(paint(f"only under {names[after.halt is not None]}:"), described(halt), indent=4)


def _how_many(shown: int, count: int) -> str:
    return f"{count:,}" if shown == count else f"{shown:,} of {count:,}; --show {count} lists them all"


def _print_title(run: ReplayedRun) -> None:
    known = run.known.label or run.known.outcome
    facts = [run.workflow, plural(run.spent.calls, "call"), run.spent.cost_usd and dollars(run.spent.cost_usd), known]
    say(paint(run.session, "bold"), paint(", ".join(str(each) for each in facts if each), "dim"), indent=2)


def _print_commands(run: ReplayedRun) -> None:
    commands = [each for each in run.commands if each.action is not Action.RELEASE]
    if not commands:
        return
    say(described(run.halt or next(filter(is_halt, commands), commands[0])), indent=4)
    actions = [next(alike) for _, alike in groupby(commands, key=lambda each: each.action)]
    escalation = " > ".join(paint(each.action, tone_of(each)) for each in actions[:_ACTIONS_SHOWN])
    if len(actions) > _ACTIONS_SHOWN:
        escalation += " > ..."
    if run.halt or len(actions) > 1:
        say(escalation if len(actions) > 1 else "", paint(_after_halt(run) if run.halt else "", "dim"), indent=4)


def _after_halt(run: ReplayedRun) -> str:
    halted = f"halted at call {run.halt_at:,}"
    went_on = ", ".join([plural(run.cut.calls, "call"), *costs_of(run.cut)])
    return f"{halted}; it went on for {went_on}" if run.cut.calls else halted
