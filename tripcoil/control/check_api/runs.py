"""How a process that `tripcoil run` started is treating the stops that concern it."""

from collections import defaultdict

from msgspec import Struct

from tripcoil.control.access import ApiToken
from tripcoil.detectors.active_commands import Call, covers, instance_of
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.rule_names import TIME_LIMITS
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.streams.view import View

MAX_SESSIONS = 200  # the most recently active
WINDING_UP = 2  # calls that an obedient agent may still make: one that is refused, and a last word


class Violation(Struct):
    command: Command
    seconds: float


class ComplianceStatus(Struct):
    active: float | None = None  # when a step of the run was last received
    working: bool = False  # its latest session has a turn open, and is not waiting for a person or a service
    ignored: Violation | None = None  # the stop after which it has gone on making calls for longest
    unanswered: Violation | None = None  # a kill or a time limit, and the silence since


def compliance_of(run: str, view: View, token: ApiToken, now: float) -> ComplianceStatus:
    summaries = view.history.summaries_of_run(run, MAX_SESSIONS)
    summaries = [each for each in summaries if token.allows(each.workflow, each.tenant)]
    if not summaries:
        return ComplianceStatus()
    latest = summaries[0]
    status = ComplianceStatus(latest.updated, latest.working and latest.blocked_since is None)
    stops: dict[str, Command] = {}
    starts: dict[tuple[str, str | None], list[float]] = defaultdict(list)
    for summary in summaries:
        for stop in _stops(summary, view, now):
            acked = stop.id in view.history.acks(summary.session)
            stops[stop.id] = stop
            if summary.updated > stop.step_time.timestamp():
                # A process that opens a session for each task ignores a wider stop across them all.
                steps = list(view.history.steps(summary.session))
                starts[stop.id, summary.session if acked else None] += _calls_after(stop, steps, acked)
            if summary is latest and status.working and not acked and _needs_an_answer(stop):
                status.unanswered = Violation(stop, now - max(latest.updated, stop.step_time.timestamp()))
    violations = [Violation(stops[id], max(at) - min(at)) for (id, _), at in starts.items() if len(at) > WINDING_UP]
    status.ignored = max(violations, key=lambda violation: violation.seconds, default=None)
    return status


def _stops(summary: Summary, view: View, now: float) -> list[Command]:
    call = Call(summary.session, summary.workflow, summary.tenant, summary.user)
    return [command for command in view.active_commands.covering(call, now) if command.action is Action.STOP]


def _needs_an_answer(stop: Command) -> bool:
    """After any other stop, silence is what obeying looks like."""
    return stop.agent is None and (stop.is_override or stop.limit_name in TIME_LIMITS)


def _calls_after(stop: Command, steps: list[Step], acked: bool) -> list[float]:
    """When the stopped agent began each call that it could have known better than to make."""
    triggered = next(
        (step for step in steps if (step.span_id, step.call_id or None) == (stop.span_id, stop.call_id)), None
    )
    issued = max(stop.step_time.timestamp(), triggered.received if triggered else 0.0)
    starts: list[float] = []
    for step in steps:
        began = min(step.start, step.received - (step.end - step.start))  # whichever clock is behind
        if began <= issued or step.usage_only or not covers(stop, Call.of(step), instance_of(stop, triggered)):
            continue
        if acked and (step.kind is Kind.USER or step.prompt or (step.kind is Kind.END and not step.parent_id)):
            starts.clear()  # it obeyed, and was given work again
        if step.kind <= Kind.TOOL and not (step.refused and step.kind is Kind.MODEL):
            starts.append(began)
    return starts
