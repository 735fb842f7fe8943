"""The page that `tune` writes. Its charts hold no text from a trace."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from tripcoil.tuning.figures import percent, plural
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.page import AMBER, BLUE, DIM, GREEN, INK, LINE, RED, escaped, page, section, table
from tripcoil.tuning.runs import ReplayedRun
from tripcoil.tuning.scorecard import MEASURES, Review, Scorecard, percentile_rows, verdict_rows
from tripcoil.tuning.search.choice import DEFAULT_CEILING, FOLDS, Score
from tripcoil.tuning.search.examples import Example
from tripcoil.tuning.tuner import TuningResult, policy_text

_WORKFLOWS_SHOWN = 20
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tripcoil",
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": LINE,
    "axes.labelcolor": DIM,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": DIM,
    "ytick.color": DIM,
    "legend.frameon": False,
}
_KINDS = [
    (Truth.HEALTHY, "healthy", GREEN),
    (Truth.STUCK, "stuck", RED),
    (Truth.FAILED, "failed", AMBER),
    (Truth.UNKNOWN, "unknown", DIM),
]
_WIDTH = 10  # inches
_PRESSURES = np.arange(0, 2.2, 0.1)


def report(tuned: TuningResult, review: Review, ceiling: float | None) -> str:
    sections = [
        *_result(tuned, ceiling),
        *_distributions(tuned, review),
        *_scorecards(review),
        *_sessions(tuned, review),
        section("The policy", "", f"<pre>{escaped(policy_text(tuned))}</pre>"),
    ]
    version = tuned.policy.version
    about = f"tripcoil tune · policy {version} · {plural(len(tuned.examples), 'run')}"
    return page(f"tripcoil tune: {version}", about, tuned.headline, tuned.verdict, _tiles(tuned) + "".join(sections))


def _tiles(tuned: TuningResult) -> str:
    if (found := tuned.comparison) is None:
        return ""
    tiles, aside = [], ", out of sample" if tuned.changed else ""
    rates = zip(found.before, found.after, strict=True)
    for (name, *_), (before, after) in zip(tuned.score_rows, rates, strict=True):
        now = after if tuned.changed else before
        was = f'<span class="was">{percent(before.share)} → </span>' if tuned.changed else ""
        tiles.append(
            f'<div class="card"><p class="dim">{escaped(name)}</p><p class="big">{was}{percent(now.share)}</p>'
            f'<p class="dim">{now.hits:,} of {now.of:,}{aside}</p></div>'
        )
    return f'<div class="tiles">{"".join(tiles)}</div>'


def _result(tuned: TuningResult, ceiling: float | None) -> Iterator[str]:
    if tuned.changed:
        yield section("What changed", "", table(["setting", "was", "now"], tuned.change_rows, "names"))
    if found := tuned.comparison:
        limit = DEFAULT_CEILING if ceiling is None else ceiling
        chart = trade_off(found.tried, found.before, found.after, tuned.score_header[2], limit, found.wasteful)
        note = (
            f"Higher and further left is better. Out of sample, each run is judged by settings chosen without its task,"
            f" in {FOLDS} folds. Only loop rules count here."
            " Settings that bring a healthy run near a halt are passed over."
        )
        if ceiling is None:
            note += " With no ceiling stated, so are any that halt more healthy runs than today."
        yield section("The trade-off", note, _figure(chart) + table(tuned.score_header, tuned.score_rows))


def _distributions(tuned: TuningResult, review: Review) -> Iterator[str]:
    note = "Each run's strongest evidence of a loop, under the settings in force. Runs near the line decide the tuning."
    yield section("How near runs came to a halt", note, _figure(pressures(tuned.examples)))
    note = "Where the two lines part, the policy cuts the tail. Both scales are logarithmic."
    yield section("What runs used", note, _figure(usage(review.scorecards[-1].total)))


def _scorecards(review: Review) -> Iterator[str]:
    names = ["in force", "tuned"][: len(review.scorecards)]
    for name, cards in review.by_workflow()[:_WORKFLOWS_SHOWN]:
        yield section(
            f"Scorecard: {name or 'unnamed workflow'}",
            f"{plural(cards[-1].runs, 'run')}, replayed as if the whole policy enforced. Tuning saw these same runs.",
            table(["", *names], verdict_rows(cards))
            + table(["p50 / p95 / p99", "as recorded", *names], percentile_rows(cards)),
        )


def _sessions(tuned: TuningResult, review: Review) -> Iterator[str]:
    header = ["session", "known as", "calls", "what happens"]
    changes = [_row(after, _change(before, after)) for before, after in review.changes.items]
    alarms = [_row(run, _halt(run)) for run in review.false_alarms.items]
    misses = [_row(run, "nudged only" if run.warned else "no command") for run in review.misses.items]
    to_label = [
        [each.session, each.known.outcome, f"{each.calls:,}", f"came {each.peak:.0%} of the way to a halt"]
        for each in tuned.worth_labelling
    ]
    for title, note, rows, count in [
        ("Runs whose verdict changes", "Read these before you enforce.", changes, review.changes.count),
        (
            "Healthy runs that are halted",
            "A run that succeeded may still have looped.",
            alarms,
            review.false_alarms.count,
        ),
        ("Stuck runs that are missed", "A budget ends these.", misses, review.misses.count),
        ("Worth labelling next", "These lie nearest to the line.", to_label, len(to_label)),
    ]:
        if rows:
            shown = f" {len(rows)} of {count:,} are shown." if len(rows) < count else ""
            yield section(title, f"{note}{shown} `tripcoil explain` shows each one.", table(header, rows, "names runs"))


def _row(run: ReplayedRun, what: str) -> list[str]:
    return [run.session, run.known.label or run.known.outcome, f"{run.spent.calls:,}", what]


def _change(before: ReplayedRun, after: ReplayedRun) -> str:
    return f"now {_halt(after)}" if after.halt else f"no longer {_halt(before)}"


def _halt(run: ReplayedRun) -> str:
    return f"halted at call {run.halt_at:,} by {run.halt.rule}: {run.halt.reason}" if run.halt else ""


def _figure(svg: str) -> str:
    return f'<figure class="scrolls">{svg}</figure>'


@matplotlib.rc_context(_STYLE)
def trade_off(tried: Sequence[Score], before: Score, after: Score, after_name: str, ceiling: float, runs: str) -> str:
    figure = Figure((_WIDTH, 3.8), layout="constrained")
    axes = figure.subplots()
    points = sorted({_point(each) for each in tried})
    widest = max(2.5 * ceiling, 1.5 * before.false_alarms.share, 1.5 * after.false_alarms.share, 0.01)
    across, up = np.array([each for each in points if each[0] <= widest]).T
    axes.scatter(across, up, s=12, color="#b9bec4", linewidths=0, label="each setting tried, in sample")
    best = np.maximum.accumulate(up)
    axes.step([*across, widest], [*best, best[-1]], where="post", color=DIM, linewidth=1.2, label="the best of them")
    axes.axvspan(ceiling, widest, color=RED, alpha=0.05, linewidth=0)
    axes.axvline(ceiling, color=RED, linewidth=1, linestyle="--", label="ceiling")
    axes.plot(*_point(before), "o", color=INK, markersize=11, fillstyle="none", markeredgewidth=1.8, label="in force")
    axes.plot(*_point(after), "D", color=BLUE, markersize=6, label=after_name)
    axes.set(xlim=(-widest / 50, widest), xlabel="healthy runs halted", ylabel=f"calls of {runs} runs after a halt")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside upper center", ncols=5)
    return _svg(figure, "Waste cut against false alarms, for each setting tried")


@matplotlib.rc_context(_STYLE)
def pressures(examples: Sequence[Example]) -> str:
    peaks = {truth: [min(each.peak + 0.001, 2.05) for each in examples if each.known.truth is truth] for truth in Truth}
    kinds = [kind for kind in _KINDS if peaks[kind[0]]]
    figure = Figure((_WIDTH, 2.3), layout="constrained")
    for axes, (truth, name, colour) in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        axes.hist(peaks[truth], _PRESSURES.tolist(), color=colour, rwidth=0.85)
        axes.axvline(1, color=INK, linewidth=1, linestyle="--")
        axes.set_xticks([0, 0.5, 1, 1.5, 2], ["0", "50%", "halt", "150%", "more"])
        axes.locator_params("y", integer=True, nbins=4)
        axes.set_title(f"{len(peaks[truth]):,} {name}", loc="left", fontsize=10)
    return _svg(figure, "How near each kind of run came to a halt")


@matplotlib.rc_context(_STYLE)
def usage(card: Scorecard) -> str:
    measures = [each for each in MEASURES if getattr(card.spent, each)]
    figure = Figure((_WIDTH, 2.6), layout="constrained")
    row = figure.subplots(1, max(len(measures), 1), squeeze=False, sharey=True)[0]
    for axes, measure in zip(row, measures, strict=False):
        _tail(axes, card, measure)
    row[0].set_ylabel("runs that used at least this")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return _svg(figure, "What runs used, as recorded and with the policy")


def _tail(axes: Axes, card: Scorecard, measure: str) -> None:
    name, written = MEASURES[measure]
    for spreads, label, colour, width in [
        (card.recorded, "as recorded", "#b9bec4", 3),
        (card.with_policy, "with the policy", BLUE, 1.3),
    ]:
        counts = spreads[measure].counts
        values = sorted(filter(None, counts), reverse=True)
        shares = np.cumsum([counts[each] for each in values]) / counts.total()
        axes.step(values, shares, where="post", color=colour, linewidth=width, label=label)
    axes.set(xscale="log", yscale="log", xlabel=name)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: written(value)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}%"))
    least, greatest = axes.get_xlim()
    axes.locator_params("x", numticks=4, subs=(1, 2, 5) if greatest < 50 * least else (1,))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())
    axes.tick_params(which="minor", length=0)


def _point(score: Score) -> tuple[float, float]:
    return score.false_alarms.share, score.cut.share


def _svg(figure: Figure, description: str) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]), transparent=True)
    return re.sub(r"^.*?<svg ", f'<svg role="img" aria-label="{description}" ', text.getvalue(), count=1, flags=re.S)
