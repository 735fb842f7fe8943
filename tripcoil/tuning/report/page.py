"""Lays the report out. Every string goes through `_text`, except the charts and what is built here."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from tripcoil.tuning.figures import percent, plural
from tripcoil.tuning.policy_text import policy_text
from tripcoil.tuning.report import charts
from tripcoil.tuning.review import Review
from tripcoil.tuning.runs import Run
from tripcoil.tuning.scorecard import percentile_rows, verdict_rows
from tripcoil.tuning.search.choice import DEFAULT_CEILING, FOLDS
from tripcoil.tuning.tuned import Tuned

_WORKFLOWS_SHOWN = 20
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def report(tuned: Tuned, review: Review, ceiling: float | None) -> str:
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    sections = [
        *_result(tuned, ceiling),
        *_distributions(tuned, review),
        *_scorecards(review),
        *_sessions(tuned, review),
    ]
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>tripcoil tune: {_text(tuned.policy.version)}</title><style>{style}</style></head>
<body><main>
<header><p class="dim">tripcoil tune · policy {_text(tuned.policy.version)} · {plural(len(tuned.examples), "run")}</p>
<h1>{_text(tuned.headline)}</h1><p class="verdict">{_text(tuned.verdict)}</p></header>
{_tiles(tuned)}{"".join(sections)}
{_section("The policy", "", f"<pre>{_text(policy_text(tuned))}</pre>")}
</main></body></html>
"""


def _tiles(tuned: Tuned) -> str:
    if (found := tuned.comparison) is None:
        return ""
    tiles, aside = [], ", out of sample" if tuned.changed else ""
    rates = zip(found.before, found.after, strict=True)
    for (name, *_), (before, after) in zip(tuned.score_rows, rates, strict=True):
        now = after if tuned.changed else before
        was = f'<span class="was">{percent(before.share)} → </span>' if tuned.changed else ""
        tiles.append(
            f'<div class="card"><p class="dim">{_text(name)}</p><p class="big">{was}{percent(now.share)}</p>'
            f'<p class="dim">{now.hits:,} of {now.of:,}{aside}</p></div>'
        )
    return f'<div class="tiles">{"".join(tiles)}</div>'


def _result(tuned: Tuned, ceiling: float | None) -> Iterator[str]:
    if tuned.changed:
        yield _section("What changed", "", _table(["setting", "was", "now"], tuned.change_rows, "names"))
    if found := tuned.comparison:
        limit = DEFAULT_CEILING if ceiling is None else ceiling
        chart = charts.trade_off(found.tried, found.before, found.after, tuned.score_header[2], limit, found.wasteful)
        note = (
            f"Higher and further left is better. Out of sample, each run is judged by settings chosen without its task,"
            f" in {FOLDS} folds. Only loop rules count here."
            " Settings that bring a healthy run near a halt are passed over."
        )
        if ceiling is None:
            note += " With no ceiling stated, so are any that halt more healthy runs than today."
        yield _section("The trade-off", note, _figure(chart) + _table(tuned.score_header, tuned.score_rows))


def _distributions(tuned: Tuned, review: Review) -> Iterator[str]:
    note = "Each run's strongest evidence of a loop, under the settings in force. Runs near the line decide the tuning."
    yield _section("How near runs came to a halt", note, _figure(charts.pressures(tuned.examples)))
    note = "Where the two lines part, the policy cuts the tail. Both scales are logarithmic."
    yield _section("What runs used", note, _figure(charts.usage(review.scorecards[-1].total)))


def _scorecards(review: Review) -> Iterator[str]:
    names = ["in force", "tuned"][: len(review.scorecards)]
    for name, cards in review.by_workflow()[:_WORKFLOWS_SHOWN]:
        yield _section(
            f"Scorecard: {name or 'unnamed workflow'}",
            f"{plural(cards[-1].runs, 'run')}, replayed as if the whole policy enforced. Tuning saw these same runs.",
            _table(["", *names], verdict_rows(cards))
            + _table(["p50 / p95 / p99", "as recorded", *names], percentile_rows(cards)),
        )


def _sessions(tuned: Tuned, review: Review) -> Iterator[str]:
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
            yield _section(
                title, f"{note}{shown} `tripcoil explain` shows each one.", _table(header, rows, "names runs")
            )


def _row(run: Run, what: str) -> list[str]:
    return [run.session, run.known.label or run.known.outcome, f"{run.spent.calls:,}", what]


def _change(before: Run, after: Run) -> str:
    return f"now {_halt(after)}" if after.halt else f"no longer {_halt(before)}"


def _halt(run: Run) -> str:
    return f"halted at call {run.halt_at:,} by {run.halt.rule}: {run.halt.reason}" if run.halt else ""


def _section(title: str, note: str, body: str) -> str:
    said = re.sub("`(.*?)`", r"<code>\1</code>", _text(note))
    return f'<section class="card"><h2>{_text(title)}</h2><p class="dim">{said}</p>{body}</section>\n'


def _figure(svg: str) -> str:
    return f'<figure class="scrolls">{svg}</figure>'


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], classes: str = "") -> str:
    head = "".join(f"<th>{_text(cell)}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>\n" for row in rows)
    return f'<div class="scrolls"><table class="{classes}"><tr>{head}</tr>\n{body}</table></div>'


def _text(text: str) -> str:
    return html.escape(_UNPRINTABLE.sub("\ufffd", text))
