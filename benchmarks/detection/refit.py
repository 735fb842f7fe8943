"""Refits the score on labelled runs, and measures it on sources that each fit has not seen.

    uv run python -m benchmarks.detection.refit RUNS.jsonl[.xz]... [--write]

labelled_runs.py describes the files. With --write, the fit on all of them replaces the shipped weights.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.detection.disguises import DISGUISES
from benchmarks.detection.labelled_runs import ONE_CALL, Loop, read_runs, steps_of, truth_of
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.loops import weights
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import LoopState, observe
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.streams.encoders import load_encoder
from tripcoil.tuning.refit import Sample, fit_weights

_IN_DISGUISE, _UNLABELLED = 0.2, 0.3  # what a copy counts for, and a run that is only known to have succeeded
_AFTER_IN_TIME = 12  # steps of a loop that are fitted on; later ones are easy


def judge(steps, encoder=None, **settings):
    """The commands, and the features of each call that no justification spares, by its index."""
    rules = CompiledPolicy(Policy(loops=LoopSettings(**settings))).rules_for("")
    state, commands, calls = LoopState(), [], {}
    for step in steps:
        notes = observe(state, step, CommandBuilder(step, rules, commands), encoder, explain=True).notes
        if notes and notes.get("suspect"):
            calls[int(step.span_id)] = tuple(notes["features"].values())
    return commands, calls


def samples_of(run, steps, weight=1.0):
    truth, calls = truth_of(run), judge(steps)[1]
    if not isinstance(truth, Loop):
        return [Sample([*calls.values()], False, run["source"], weight * (_UNLABELLED if truth == "successful" else 1))]
    stuck = range(truth.first + ONE_CALL + 1, min(truth.last, truth.in_time + _AFTER_IN_TIME) + 1)
    before = [] if "expect" in run else [call for at, call in calls.items() if at < truth.first]
    inside = [call for at, call in calls.items() if at in stuck]
    return [Sample(before, False, run["source"], weight), Sample(inside, True, run["source"], weight)]


def count(figures, run, commands):
    truth, halts = truth_of(run), [each for each in commands if each.action.halts]
    halt = min((int(each.span_id) for each in halts), default=None)
    if isinstance(truth, Loop):
        caught = halt is not None and truth.first <= halt <= truth.last
        figures.update({"stuck": 1, "caught": caught, "in time": caught and halt <= truth.in_time})
    else:
        figures.update({truth: 1, f"{truth} halted": bool(halts)})
        figures["healthy ended"] += truth == "healthy" and any(each.action.value != "block" for each in halts)


def show(name, figures):
    totals = {"caught": "stuck", "in time": "stuck", "healthy halted": "healthy", "healthy ended": "healthy"}
    totals["successful halted"] = "successful"
    print(f"{name:24}", *(f"{what} {figures[what]}/{figures[of]}" for what, of in totals.items()), sep="  ")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    parser.add_argument("--no-embeddings", action="store_true", help="measure without the embedding model")
    options = parser.parse_args()
    runs, samples = defaultdict(list), []
    for run in filter(truth_of, read_runs(options.files)):
        steps = steps_of(run)
        runs[run["source"]].append((run, steps))
        samples += samples_of(run, steps)
        for disguise in DISGUISES if "label" in run else ():
            samples += samples_of(run, steps_of(disguise(run)), _IN_DISGUISE)
    encoder = None if options.no_embeddings else load_encoder(LoopSettings(), background=False)
    recorded, written = {}, {}
    for source, its in runs.items():
        fitted, figures = fit_weights([each for each in samples if each.source != source]), Counter()
        for run, steps in its:
            count(figures, run, judge(steps, encoder, weights=fitted)[0])
        (written if "expect" in its[0][0] else recorded)[source] = figures
        show(source, figures)
    show("Recorded runs", sum(recorded.values(), Counter()))
    show("Scenarios", sum(written.values(), Counter()))
    if shares := [each["caught"] / each["stuck"] for each in recorded.values() if each["stuck"] >= 5]:
        print(f"Caught, as the mean of {len(shares)} sources with five or more stuck runs: {mean(shares):.1%}")
    if options.write:
        Path(weights.__file__).with_suffix(".json").write_text(json.dumps(fit_weights(samples), indent=2) + "\n")


if __name__ == "__main__":
    main()
