"""Charts as inline SVG. No text from a trace is drawn in them."""

import io
import re
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from tripcoil.tuning.labels import Truth
from tripcoil.tuning.scorecard import MEASURES, Card
from tripcoil.tuning.search.choice import Score
from tripcoil.tuning.search.examples import Example

INK, DIM, LINE, BLUE, RED, GREEN, AMBER = "#1b1e21", "#60666d", "#d5d7d9", "#1c57b8", "#c2352b", "#1f8a56", "#c98210"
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
def usage(card: Card) -> str:
    measures = [each for each in MEASURES if getattr(card.spent, each)]
    figure = Figure((_WIDTH, 2.6), layout="constrained")
    row = figure.subplots(1, max(len(measures), 1), squeeze=False, sharey=True)[0]
    for axes, measure in zip(row, measures, strict=False):
        _tail(axes, card, measure)
    row[0].set_ylabel("runs that used at least this")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return _svg(figure, "What runs used, as recorded and with the policy")


def _tail(axes: Axes, card: Card, measure: str) -> None:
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
