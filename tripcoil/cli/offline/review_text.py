"""A replay, for a person: the runs worth reading first, and the scorecards last, where the eye ends up."""

from collections.abc import Sequence
from itertools import groupby

from tripcoil.cli.offline.text import costs_of, described, heading, paint, say, table, tone_of
from tripcoil.detectors.command import Action
from tripcoil.tuning.figures import dollars, plural
from tripcoil.tuning.review import Review, Shortlist
from tripcoil.tuning.runs import Run, is_halt
from tripcoil.tuning.scorecard import Card, percentile_rows, verdict_rows

_RUNGS_SHOWN = 8


def print_review(review: Review, names: Sequence[str]) -> None:
    """`names` are those of the policies."""
    total = review.scorecards[-1].total
    if not total.runs:
        say("There are no agent runs in this history.")
        return
    say(paint(f"Replayed {plural(total.runs, 'run')} under {' and under '.join(names)}."))
    if len(names) > 1:
        _print_changes(review, names)
    else:
        _print_runs("Runs that drew a command", review.notable)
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


def _print_cards(title: str, cards: Sequence[Card], names: Sequence[str]) -> None:
    heading(title, plural(cards[-1].runs, "run"))
    table(["", *names] if len(names) > 1 else ["", ""], verdict_rows(cards))
    say()
    table(["p50 / p95 / p99", "as recorded", *(f"with {name}" for name in names)], percentile_rows(cards))


def _print_runs(title: str, runs: Shortlist[Run]) -> None:
    if runs.items:
        heading(title, _how_many(len(runs.items), runs.count))
    for run in runs.items:
        _print_title(run)
        _print_story(run)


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


def _print_title(run: Run) -> None:
    known = run.known.label or run.known.outcome
    facts = [run.workflow, plural(run.spent.calls, "call"), run.spent.cost_usd and dollars(run.spent.cost_usd), known]
    say(paint(run.session, "bold"), paint(", ".join(str(each) for each in facts if each), "dim"), indent=2)


def _print_story(run: Run) -> None:
    commands = [each for each in run.commands if each.action is not Action.RELEASE]
    if not commands:
        return
    say(described(run.halt or next(filter(is_halt, commands), commands[0])), indent=4)
    rungs = [next(alike) for _, alike in groupby(commands, key=lambda each: each.action)]
    ladder = " > ".join(paint(each.action, tone_of(each)) for each in rungs[:_RUNGS_SHOWN])
    if len(rungs) > _RUNGS_SHOWN:
        ladder += " > ..."
    if run.halt or len(rungs) > 1:
        say(ladder if len(rungs) > 1 else "", paint(_aftermath(run) if run.halt else "", "dim"), indent=4)


def _aftermath(run: Run) -> str:
    halted = f"halted at call {run.halt_at:,}"
    went_on = ", ".join([plural(run.cut.calls, "call"), *costs_of(run.cut)])
    return f"{halted}; it went on for {went_on}" if run.cut.calls else halted
