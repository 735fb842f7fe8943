"""Records set-ups again from the real libraries, plays them under their adapters, and writes the docs' table."""

import argparse
import tempfile

from tests.frameworks.matrix import recording, table
from tests.frameworks.matrix.gateway import faults_through_gateway
from tests.frameworks.matrix.live import faults_live
from tests.frameworks.matrix.play import play
from tests.frameworks.matrix.setups import SETUPS
from tests.frameworks.matrix.verdict import ended
from tests.frameworks.stories import DONE


def record(setup):
    with recording.receiving() as (endpoint, exports):
        truths, model = play(setup, setup.cells(), endpoint)
    if failed := {ticket: each["ending"] for ticket, each in truths.items() if not ended(each, DONE)}:
        raise SystemExit(f"{setup.name}: these did not run to their end: {list(failed)}\n{failed.popitem()[1]}")
    recording.save_exports(setup.name, exports, model)
    return truths


def play_guarded(setup):
    passed = {ticket for ticket, run in recording.runs_of(setup.name).items() if options.failed and run.get("passed")}
    cells = [cell for cell in setup.cells(guarded=True) if cell.ticket not in passed]
    with tempfile.TemporaryDirectory() as folder:
        found = faults_live(setup, cells, folder, patience=10, unchecked=()) if cells else {}
    for ticket, wrong in found.items():
        print(setup.name, ticket, *wrong, sep="\n    ")
    return {cell.ticket: {"passed": not found.keys() & {cell.ticket, "other sessions"}} for cell in cells}


parser = argparse.ArgumentParser(prog="python -m tests.frameworks.matrix", description=__doc__)
parser.add_argument("names", nargs="*", metavar="SETUP", help=f"by default all of: {', '.join(SETUPS)}")
parser.add_argument("--only", choices=["traces", "adapters", "table", "gateway"])
parser.add_argument("--failed", action="store_true", help="under an adapter, only the runs that have not passed")
options = parser.parse_args()
for name in options.names or SETUPS:
    if options.only == "gateway":
        with tempfile.TemporaryDirectory() as folder:
            print(name, faults_through_gateway(SETUPS[name], SETUPS[name].cells(), folder) or "passed", flush=True)
    for part, action in {"traces": record, "adapters": play_guarded}.items():
        if options.only in (None, part):
            runs = action(SETUPS[name])
            recording.save_runs(name, recording.runs_of(name) | runs)
            print(f"{name}: played {len(runs)} runs for {part}", flush=True)
table.PAGE.write_text(table.with_current_table(table.PAGE.read_text()))
