"""tripcoil explain"""

import sys
from typing import Annotated

import msgspec
import typer
from msgspec import structs

from tripcoil.cli import history
from tripcoil.cli.history import Kafka, LabelsFile, Since, TraceFiles, Until
from tripcoil.cli.options import DEFAULT_DATA_DIR, DataDir, PolicyFile
from tripcoil.cli.terminal import inert, show_log
from tripcoil.cli.text import Style, costs_of, described, heading, paint, say
from tripcoil.streams.fixes import Fix
from tripcoil.streams.policy_source import load_policy
from tripcoil.tuning.explanation import ExplainedStep, explain, find_session
from tripcoil.tuning.figures import duration, plural
from tripcoil.tuning.runs import ReplayedRun, run_of
from tripcoil.tuning.sources import HistorySource, sessions_interact

_BAR = 10  # cells, up to a halt
_MARGIN = 15  # columns before a step's text


def command(
    session: Annotated[str, typer.Argument(help="A session's id, or the start of it.")],
    files: TraceFiles = None,
    policy: PolicyFile = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    kafka: Kafka = None,
    since: Since = None,
    until: Until = None,
    everything: Annotated[bool, typer.Option("--all", help="Also show model calls that only ask for tools.")] = False,
    effect: Annotated[
        bool,
        typer.Option("--effect", help="Read all the files' runs, to show what a fix does to them."),
    ] = False,
    labels_file: LabelsFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per step.")] = False,
) -> None:
    """Show one session step by step: what was new in each, and the evidence as it built up."""
    show_log()
    with history.failing_on_bad_input():
        chosen = load_policy(policy)
        reads_all = sessions_interact(chosen) or effect or labels_file
        source = history.source_of(
            files, data_dir, kafka, history.window_of(since, until, "" if reads_all else session)
        )
        (replay,), labels = history.replay_history([chosen], source, labels_file)
        summary = find_session(replay, session)
        others = replay.history if reads_all else source.history if isinstance(source, HistorySource) else None
        steps = explain(replay, summary, others, labels)
    if as_json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(steps))
        return
    run = run_of(replay, summary, labels)
    _print_title(run)
    _print_steps(steps, everything)
    if any(step.kind == "tool" and not (step.result or step.failed) for step in steps):
        say(paint("Where no result is shown, it was long or was not recorded: only brief ones are kept.", "dim"))
    _print_verdict(run, steps)
    for fix in filter(None, (step.fix for step in steps)):
        _print_fix(fix)


def _print_title(run: ReplayedRun) -> None:
    spent = run.spent
    facts = [run.workflow, plural(spent.model_calls, "model call"), plural(spent.steps, "tool call")]
    facts += [*costs_of(spent), duration(spent.seconds), run.known.label, run.known.outcome]
    say(paint(run.session, "bold"), paint(", ".join(filter(None, facts)), "dim"))


def _print_steps(steps: list[ExplainedStep], everything: bool) -> None:
    turns, began, several_agents = 0, 0.0, len({step.agent for step in steps} - {""}) > 1
    for step in steps:
        if step.new_turn:
            turns, began = turns + 1, step.start
            heading(f"Turn {turns}", step.prompt)
        tells = step.brought or step.findings or step.commands or step.failed
        if step.kind != "user" and (tells or everything):
            _print_step(step, max(step.start - began, 0.0), several_agents)


def _print_step(step: ExplainedStep, elapsed: float, with_agent: bool) -> None:
    what = f"{step.name}({step.arguments})" if step.kind == "tool" else f"{step.kind} {step.name}"
    agent = paint(f"[{step.agent}]", "dim") if with_agent and step.agent else ""
    say(f"{step.call:>5}", paint(f"+{duration(elapsed)}", "dim", 6), agent, paint(what, "bold"))
    if step.failed:
        say(paint(f"failed: {step.result}" if step.result else "failed", "dim"), indent=_MARGIN)
    elif step.result:
        say(paint(step.result, "dim"), indent=_MARGIN)
    if step.brought:
        score = paint(f"(score {step.score:.2f})", "dim") if step.score and not step.progress else ""
        say(paint(step.brought, "green" if step.progress else "yellow"), score, indent=_MARGIN)
    for rule, finding in sorted(step.findings.items(), key=lambda each: -each[1]["pressure"]):
        repeated_below = any(each.rule == rule for each in step.commands)
        reason = "" if repeated_below else paint(_shortened(finding["reason"], what), "dim")
        say(_pressure_bar(finding["pressure"]), paint(rule), reason, indent=_MARGIN)
    for each in step.commands:
        briefly = structs.replace(each, reason=_shortened(each.reason, what))
        say(f"=> {described(briefly)}", indent=_MARGIN)


def _shortened(reason: str, call: str) -> str:
    """Without the call, which is printed just above."""
    return reason.replace(f", the last {call}", "").replace(call, "this call")


def _pressure_bar(pressure: float) -> str:
    filled = min(round(pressure * _BAR), _BAR)
    tone: Style = "red" if pressure >= 1 else "yellow" if pressure >= 0.5 else "dim"
    return f"{paint('[' + '#' * filled + '.' * (_BAR - filled) + ']', tone)} {pressure:>4.0%}"


def _print_verdict(run: ReplayedRun, steps: list[ExplainedStep]) -> None:
    findings = [(found["pressure"], -step.call, rule) for step in steps for rule, found in step.findings.items()]
    if run.halt:
        heading(f"Halted at call {run.halt_at:,}.", f"It went on for {plural(run.cut.calls, 'call')}.")
        say(described(run.halt), indent=2)
    elif run.halted_in_shadow:
        heading("Halted in shadow only.")
    elif findings:
        pressure, call, rule = max(findings)
        heading("Not halted.", f"It came closest at call {-call:,}: {rule}, {pressure:.0%} of the way.")
    else:
        heading("Not halted.", "No loop detector found anything.")


def _print_fix(fix: Fix) -> None:
    heading("If that was a false alarm,", "this is the narrowest change to the policy that spares it:")
    for line in fix.yaml.splitlines():
        say(inert(line), indent=2)
    say(paint(fix.effect.summary) if fix.effect else paint("Add --effect to see what it does to other runs.", "dim"))
    if fix.caveat:
        say(paint(fix.caveat, "dim"))
