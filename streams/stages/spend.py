"""Books a session's spend, and what its halts saved, by day and model."""

from tripcoil.detectors.command import Command
from tripcoil.detectors.fleet.daily import DAY
from tripcoil.detectors.kinds import MODEL
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.step import Step
from tripcoil.streams.events import Saved
from tripcoil.streams.history import Spend
from tripcoil.streams.stage import Outbox
from tripcoil.streams.stages.session_state import SessionStageState

MAX_SPEND_ROWS = 32


def add_spend(rows: dict[str, Spend], step: Step, cost_usd: float) -> None:
    day, model = int(step.received // DAY), _model_of(step)
    if (row := rows.get(f"{day} {model}")) is None:
        model = model if len(rows) < MAX_SPEND_ROWS else "(other)"
        row = rows.setdefault(f"{day} {model}", Spend(day, model))
    row.calls += step.call_counts[0] if step.usage_only else 1
    row.unpriced_calls += step.unpriced_calls
    row.input_tokens += step.input_tokens
    row.output_tokens += step.output_tokens
    row.cost_usd += cost_usd


def follow_savings(
    state: SessionStageState, commands: list[Command], out: Outbox, judgement: Judgement | None = None
) -> None:
    """Books the change under the session's costliest model of the day, and takes an estimate back where it was put."""
    savings, before = state.savings, state.savings.totals
    if judgement:
        savings.after_step(judgement)
    for command in commands:
        savings.after_command(command)
    saved, ignored = savings.totals[0] - before[0], savings.totals[1] - before[1]
    if not (saved or ignored):
        return
    if judgement and not state.spend:  # its first step is judged before it is charged
        day, step = int(judgement.step.received // DAY), judgement.step
        state.spend[f"{day} {_model_of(step)}"] = Spend(day, _model_of(step))
    if (
        latest := max(state.spend, key=lambda name: (state.spend[name].day, state.spend[name].cost_usd), default=None)
    ) is None:
        return
    if saved > 0 or state.saved_in not in state.spend:
        state.saved_in = latest
    row = state.spend[state.saved_in]
    row.saved_usd = max(round(row.saved_usd + saved, 12), 0.0)
    state.spend[latest].ignored_usd += ignored
    if not (judgement and judgement.step.relinked):
        out.events.append(Saved(state.session.workflow, saved, ignored))


def _model_of(step: Step) -> str:
    return step.name if step.kind is MODEL else f"tool:{step.name}"
