"""The parts of a report: one HTML file, with no script and nothing to fetch. All text goes through `escaped`."""

import html
import re
from collections.abc import Iterable, Sequence
from importlib import resources

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
INK, DIM, LINE, BLUE, RED, GREEN, AMBER = "#1b1e21", "#60666d", "#d5d7d9", "#1c57b8", "#c2352b", "#1f8a56", "#c98210"


def page(title: str, about: str, headline: str, verdict: str, body: str) -> str:
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escaped(title)}</title><style>{style}</style></head>
<body><main>
<header><p class="dim">{escaped(about)}</p>
<h1>{escaped(headline)}</h1><p class="verdict">{escaped(verdict)}</p></header>
{body}
</main></body></html>
"""


def section(title: str, note: str, body: str) -> str:
    said = re.sub("`(.*?)`", r"<code>\1</code>", escaped(note))
    return f'<section class="card"><h2>{escaped(title)}</h2><p class="dim">{said}</p>{body}</section>\n'


def table(header: Sequence[str], rows: Iterable[Sequence[str]], classes: str = "") -> str:
    head = "".join(f"<th>{escaped(cell)}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{escaped(cell)}</td>' for cell in row)}</tr>\n" for row in rows)
    return f'<div class="scrolls"><table class="{classes}"><tr>{head}</tr>\n{body}</table></div>'


def escaped(text: str) -> str:
    return html.escape(_UNPRINTABLE.sub("\ufffd", text))
