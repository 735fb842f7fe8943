"""Tunes on half of the tasks, and scores the result beside the starting policy on the other half.

    python benchmarks/tuning_halves.py TRACES.jsonl... [--policy FILE]

Beside each TRACES.jsonl lies TRACES.csv, with a row for each session: session, label, outcome, task.
Each half is tuned on in turn, so every run is scored once, by a policy that never saw its task.
"""

import argparse
import csv
import hashlib
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tripcoil.tuning.labels import read_labels

COLUMNS = {"false_alarms": "Healthy runs halted", "misses": "Stuck runs missed", "waste_cut": "Calls cut in stuck runs"}


def tripcoil(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tripcoil", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def write_half(traces: Path, half: int, path: Path) -> None:
    """The other half is labelled unclear, which also hides any outcome in its traces."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["session", "label", "outcome", "task"])
        for session, known in read_labels(traces.with_suffix(".csv")).items():
            own = hashlib.sha256((known.group or session).encode()).digest()[-1] % 2 == half
            writer.writerow([session, known.label if own else "unclear", known.outcome, known.group])


def score(traces: Path, policy: Path | None, folder: Path) -> tuple[Counter[tuple[str, str]], int]:
    counts: Counter[tuple[str, str]] = Counter()
    training, testing, tuned, card = (folder / name for name in ("a.csv", "b.csv", "tuned.yaml", "card.json"))
    changed = 0
    for half in (0, 1):
        write_half(traces, half, training)
        write_half(traces, 1 - half, testing)
        tripcoil("tune", traces, "--labels", training, "--out", tuned, *(["--policy", policy] if policy else []))
        changed += "Tuned the loop settings" in tuned.read_text(encoding="utf-8")
        compared = ["--policy", tuned, "--against", policy or "default"]
        tripcoil("replay", traces, "--labels", testing, "--scorecard", card, *compared)
        scorecard = json.loads(card.read_bytes())
        for side, total in [("before", scorecard["against"]["total"]), ("after", scorecard["total"])]:
            for name, rate in (total["rates"] | {"waste_cut": total["waste_cut"]}).items():
                counts[name, side] += rate["hits"]
                counts[name, "of"] += rate["of"] * (side == "after")
    return counts, changed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path, nargs="+")
    parser.add_argument("--policy", type=Path, help="the policy to start from, instead of the defaults")
    options = parser.parse_args()
    print(f"| Source | Halves tuned | {' | '.join(COLUMNS.values())} |\n|---|---|---|---|---|")
    for traces in options.traces:
        with tempfile.TemporaryDirectory() as folder:
            counts, changed = score(traces, options.policy, Path(folder))
        cells = [f"{counts[n, 'before']:,} → {counts[n, 'after']:,} of {counts[n, 'of']:,}" for n in COLUMNS]
        print(f"| {traces.stem} | {changed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
