"""tripcoil tune"""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tripcoil.cli import history
from tripcoil.cli.history import Kafka, LabelsFile, Since, TraceFiles, Until
from tripcoil.cli.options import DEFAULT_DATA_DIR, DataDir
from tripcoil.cli.terminal import fail, failing_on, show_log
from tripcoil.cli.text import heading, paint, say, table
from tripcoil.streams.policy_source import load_policy
from tripcoil.tuning.figures import plural
from tripcoil.tuning.runs import enforcing
from tripcoil.tuning.scorecard import Review
from tripcoil.tuning.sources import HistorySource, replay_under

if TYPE_CHECKING:
    from tripcoil.tuning.tuner import TuningResult

_RUNS_LISTED = 15


def command(
    out: Annotated[Path, typer.Option(metavar="POLICY.yaml", help="Where to write the policy.")],
    files: TraceFiles = None,
    labels_file: LabelsFile = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="The policy to start from.")] = None,
    max_false_alarms: Annotated[
        float | None,
        typer.Option(
            parser=history.share_of,
            metavar="SHARE",
            show_default="no more than now, and 2% at most",
            help="The share of healthy runs that may be halted.",
        ),
    ] = None,
    workflow: Annotated[str | None, typer.Option(help="Tune this workflow alone, and give it its own `loops`.")] = None,
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE.html", show_default="beside the policy")
    ] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    kafka: Kafka = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Find the settings that cut the most waste without halting healthy runs, and write a policy and a report."""
    show_log()
    if not (find_spec("sklearn") and find_spec("matplotlib")):
        fail("tune needs scikit-learn and matplotlib, which are the extra `tune`: install tripcoil[tune]")
    # Imported only now, since they need that extra.
    from tripcoil.tuning.report import report
    from tripcoil.tuning.tuner import policy_text, tune

    report_file = report_file or out.parent / f"{out.stem}.html"
    _check_outputs([out, report_file], [policy, labels_file, *map(Path, files or ())])
    with history.failing_on_bad_input():
        base, window = load_policy(policy), history.window_of(since, until)
        policies = [enforcing(base, keep_rule_modes=True)]
        source = history.source_of(files, data_dir, kafka, window)
        replays, labels = history.replay_history(policies, source, labels_file)
        with history.progress_bar() as progress:
            tuned = tune(replays[0], base, labels, max_false_alarms, workflow, progress)
            if tuned.changed:
                enforced = enforcing(tuned.policy, keep_rule_modes=not tuned.budgets)
                replays += replay_under(HistorySource(replays[0].history), [enforced], progress)
            progress("Writing the report", None)
            page = report(tuned, Review(replays, labels, _RUNS_LISTED), max_false_alarms)
    with failing_on(OSError):
        out.write_text(policy_text(tuned), encoding="utf-8")
        report_file.write_text(page, encoding="utf-8")
    _print(tuned)
    heading("Wrote", f"{out} and {report_file}")


def _check_outputs(outputs: list[Path], inputs: list[Path | None]) -> None:
    """Before the search, which may take minutes."""
    taken = {each.resolve() for each in inputs if each}
    for path in outputs:
        if path.resolve() in taken:
            fail(f"{path} would be overwritten, and tune also reads or writes it; choose another name")
        if path.is_dir() or not path.parent.is_dir():
            fail(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
        taken.add(path.resolve())


def _print(tuned: "TuningResult") -> None:
    say(paint(tuned.headline, "bold"), paint(tuned.verdict))
    for header, rows in [(["setting", "was", "now"], tuned.change_rows), (tuned.score_header, tuned.score_rows)]:
        if rows:
            say()
            table(header, rows)
    if to_label := tuned.worth_labelling:
        heading("Worth labelling next", "they lie nearest to the line")
        rows = [
            [each.session, plural(each.calls, "call"), f"{each.peak:.0%} of the way to a halt"] for each in to_label
        ]
        table(["", "", ""], rows)
