"""The table of set-ups in docs/frameworks.md."""

import re
import textwrap

from tests.frameworks.matrix.recording import runs_of
from tests.frameworks.matrix.setups import SETUPS
from tests.support.parts import ROOT

PAGE = ROOT / "docs" / "frameworks.md"
_GENERATED = re.compile(r"(?<=<!-- generated from the matrix -->\n).*(?=<!-- end -->)", re.DOTALL)


def with_current_table(page):
    notes = {}
    rows = [
        f"| [{setup.framework}](#{_section(page, setup)}) | {setup.tracing} "
        f"| {_summary(setup, False, notes)} | {_summary(setup, True, notes)} |"
        for setup in SETUPS.values()
    ]
    head = ["| Agent | Traced by | Runs that are right by traces alone | Under its adapter |", "|---|---|---|---|"]
    listed = [textwrap.fill(f"{number}. {why}", 120, subsequent_indent="   ") for why, number in notes.items()]
    return _GENERATED.sub(lambda _: "\n".join(["", *head, *rows, "", *listed, "", ""]), page)


def _section(page, setup):
    heading = re.findall(r"^## (.+)", page[: page.index(f"examples/frameworks/{setup.example})")], re.MULTILINE)[-1]
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _summary(setup, guarded, notes):
    cells, runs = setup.cells(guarded), runs_of(setup.name)
    if not cells:
        return "no adapter"
    played = [cell for cell in cells if cell.ticket in runs]
    if not played:
        return "not run"
    limits = {cell: setup.limits_of(cell.ticket) for cell in played}
    failed = [cell.ticket for cell in played if not runs[cell.ticket].get("passed", True)]
    right = sum(not limits[cell] and cell.ticket not in failed for cell in played)
    whys = [limit.why for each in limits.values() for limit in each]
    numbers = sorted({notes.setdefault(why, len(notes) + 1) for why in whys})
    said = [f"{right} of {len(cells)}", *(f"`{ticket}` failed" for ticket in failed)]
    return "; ".join(said + [f"note{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"] * bool(numbers))
