"""Counts what this process judged and decided. Each event is counted by one process, so sum over them."""

import time
from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Histogram

from tripcoil.control.telemetry.redone_jobs import RedoneJobs
from tripcoil.control.telemetry.trip_log import trips
from tripcoil.detectors.command import Command
from tripcoil.detectors.guard_matching import GUARD
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.step import OUTCOMES, Kind
from tripcoil.streams import events
from tripcoil.streams.history import Ack, Issued
from tripcoil.streams.stage import Outbox

OTHER, UNNAMED = "(other)", "(none)"
MAX_LENGTH = 80
MAX_PENDING = 2000
_DELAYS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300)
_WAITS = (0.5, 1, 2, 5, 10, 20, 60, 120, 300, 900, 3600)
_CALLS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000)
_TOKENS = (1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7, 3e7, 1e8)
_DOLLARS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class LabelValues:
    """The first `most` names are kept, as are any that `declared` knows. Later ones share one value."""

    def __init__(self, most: int, declared: Callable[[str], bool] = lambda name: False) -> None:
        self.overflowed = False
        self._most, self._declared = most, declared
        self._known: set[tuple[str, str]] = set()

    def __call__(self, name: str | None, within: str = "") -> str:
        """With `within`, the cap is on pairs, so that two capped labels do not multiply."""
        name = (name or UNNAMED)[:MAX_LENGTH]
        if not name.isprintable():
            name = "".join(each if each.isprintable() else "\ufffd" for each in name)
        if (within, name) in self._known or self._declared(name):
            return name
        if len(self._known) >= self._most:
            self.overflowed = True
            return OTHER
        self._known.add((within, name))
        return name


class MetricLabels:
    """Keeps the label values that come from traces few and short, whatever agents send."""

    def __init__(self, declared_workflow: Callable[[str], bool]) -> None:
        self.workflow = LabelValues(100, declared_workflow)
        self.tool = LabelValues(1000)
        self.model = LabelValues(300)
        self.rule = LabelValues(100)  # plug-ins and Guards may bring their own
        self.outcome = LabelValues(20)
        self.service_name = LabelValues(200)


class _Sums(Struct, gc=False):
    """Of the steps with one workflow, kind, name and status."""

    calls: int = 0
    unpriced_calls: int = 0
    uncached_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


class Counters:
    def __init__(self, registry: CollectorRegistry, labels: MetricLabels) -> None:
        def counter(name: str, meaning: str, *by: str) -> Counter:
            return Counter(f"tripcoil_{name}_total", meaning, by, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *by: str) -> Histogram:
            return Histogram(f"tripcoil_{name}", meaning, by, registry=registry, buckets=buckets)

        trip = "workflow", "rule", "action", "mode"
        self._trips = counter("trips", "Commands issued by a rule; mode is enforce or shadow.", *trip)
        self._guard_trips = counter("guard_trips", "Those trips that a Guard's own steps caused.", *trip)
        self._incidents = counter(
            "incidents", "Halted turns, outages, and daily and monthly caps.", "workflow", "kind", "rule"
        )
        self._overrides = counter("overrides", "Operators' overrides that issued or lifted a command.", "kind")
        self._acks = counter("commands_acknowledged", "Times that an agent said it obeyed a command.")
        self._disobeyed = counter("commands_disobeyed", "Halts after which the tool call still ran.", *trip[:3])
        self._duplicates = counter("duplicate_writes_prevented", "Repeated writes refused.", "workflow", "tool")
        self._blocked = counter("sessions_blocked", "Times that a session waited for a service or person.", "workflow")
        self._stopped = counter("turns_stopped", "Turns that a stop ended.", "workflow", "rule", "fallback")
        self._escalations = counter("escalations", "Stopped turns that were handed to a person.", "workflow")
        self._tasks = counter("tasks", "Outcomes that applications reported.", "workflow", "outcome")
        self._redone = counter("jobs_redone", "Sessions that began just as five others had within an hour.", "workflow")
        self._jobs = RedoneJobs()
        self._steps = counter("steps", "Model and tool calls judged.", "workflow", "kind")
        self._tool_calls = counter("tool_calls", "Status is ok, failed or refused.", "workflow", "tool", "status")
        self._tokens = counter("tokens", "Type is input (not cached), cached or output.", "workflow", "model", "type")
        self._cost = counter("cost_usd", "Dollars spent on models and paid tools.", "workflow", "model")
        self._unpriced = counter("unpriced_calls", "Model calls charged an estimate.", "workflow", "model")
        self._saved = counter("saved_usd", "Dollars that halts saved, by a cautious estimate.", "workflow")
        self._unsaved = counter(
            "saved_withdrawn_usd", "Taken back from those: a halt was ignored or lifted.", "workflow"
        )
        self._ignored = counter("ignored_usd", "Dollars really spent after a halt that was ignored.", "workflow")
        self._overcounted: dict[Counter, float] = {}
        self._session_steps = histogram("session_steps", "Calls in an ended session.", _CALLS, "workflow")
        self._session_tokens = histogram("session_tokens", "Tokens of an ended session.", _TOKENS, "workflow")
        self._session_cost = histogram("session_cost_usd", "Dollars of an ended session.", _DOLLARS, "workflow")
        self._progress = histogram("time_to_progress_seconds", "From one progress to the next.", _WAITS, "workflow")
        self._command_delay = histogram("span_to_command_seconds", "From a span's receipt to its command.", _DELAYS)
        self._verdict_delay = histogram("span_to_verdict_seconds", "From a batch's receipt to its verdicts.", _DELAYS)
        self._labels = labels
        # Looking up a labelled counter for each step is too slow, so steps are summed here until the next scrape.
        self._pending: defaultdict[tuple[str, Kind, str, str], _Sums] = defaultdict(_Sums)
        self._progress_of: dict[str, Histogram] = {}  # by workflow, for the same reason

    def __call__(self, out: Outbox) -> None:
        received = None
        for event in out.events:
            if type(event) is events.StepJudged:
                self._add_step(event)
                received = received or event.step.received
            else:
                self._count_event(event)
        now = time.time()
        if received:
            self._verdict_delay.observe(max(now - received, 0.0))
        for issued in trips(out):
            self._count_trip(issued, now)
        for kind in {command.override_kind for command in out.commands if command.is_override}:
            self._overrides.labels(kind).inc()
        self._acks.inc(sum(type(entry) is Ack for entry in out.history))
        if len(self._pending) > MAX_PENDING:
            self.flush()

    def flush(self) -> None:
        labels = self._labels
        for (workflow, kind, name, status), sums in self._pending.items():
            workflow = labels.workflow(workflow)
            self._steps.labels(workflow, kind.name.lower()).inc(sums.calls)
            if kind is Kind.TOOL:
                self._tool_calls.labels(workflow, labels.tool(name, workflow), status).inc(sums.calls)
            tokens = {"input": sums.uncached_tokens, "cached": sums.cached_tokens, "output": sums.output_tokens}
            if kind is Kind.MODEL or sums.cost_usd or any(tokens.values()):
                model = labels.model(name if kind is Kind.MODEL else f"tool:{name}", workflow)
                self._add(self._cost.labels(workflow, model), sums.cost_usd)
                self._add(self._unpriced.labels(workflow, model), sums.unpriced_calls)
                for token_type, count in tokens.items():
                    self._tokens.labels(workflow, model, token_type).inc(max(count, 0))
        self._pending.clear()

    def _add(self, counter: Counter, amount: float) -> None:
        """A counter cannot fall, so an estimate that was replaced is taken off what comes next."""
        amount += self._overcounted.pop(counter, 0.0)
        if amount < 0:
            self._overcounted[counter] = amount
        counter.inc(max(amount, 0))

    def _add_step(self, judged: events.StepJudged) -> None:
        step = judged.step
        if step.kind > Kind.TOOL:
            return
        status = "refused" if step.refused else "failed" if step.failed else "ok"
        sums = self._pending[step.workflow, step.kind, step.name, status]
        sums.calls += not step.usage_only
        if (step.kind is Kind.MODEL or judged.cost_usd) and not step.refused:
            sums.unpriced_calls += step.unpriced_calls
            sums.uncached_tokens += step.input_tokens - step.cached_tokens
            sums.cached_tokens += step.cached_tokens
            sums.output_tokens += step.output_tokens
            sums.cost_usd += judged.cost_usd
        if judged.time_to_progress is not None:
            (self._progress_of.get(step.workflow) or self._new_progress(step.workflow)).observe(judged.time_to_progress)

    def _new_progress(self, workflow: str) -> Histogram:
        label = self._labels.workflow(workflow)
        self._progress_of[label] = self._progress.labels(label)
        return self._progress_of[label]

    def _count_event(self, event: events.Event) -> None:
        workflow_of, rule_of = self._labels.workflow, self._labels.rule
        match event:
            case events.Incident(kind, command):
                self._incidents.labels(workflow_of(command.workflow), kind, rule_of(command.rule)).inc()
            case events.SessionStopped(workflow, rule, fallback):
                self._stopped.labels(workflow_of(workflow), rule_of(rule), rule_of(fallback)).inc()
                self._escalations.labels(workflow_of(workflow)).inc(fallback == "escalate")
            case events.SessionBlocked(workflow):
                self._blocked.labels(workflow_of(workflow)).inc()
            case events.CommandDisobeyed(workflow, command):
                self._disobeyed.labels(workflow_of(workflow), rule_of(command.rule), command.action).inc()
            case events.JobBegun(workflow):
                self._redone.labels(workflow_of(workflow)).inc(self._jobs.is_redone(event))
            case events.Saved(workflow, saved_usd, ignored_usd):
                self._saved.labels(workflow_of(workflow)).inc(max(saved_usd, 0))
                self._unsaved.labels(workflow_of(workflow)).inc(max(-saved_usd, 0))
                self._add(self._ignored.labels(workflow_of(workflow)), ignored_usd)
            case events.TaskOutcome(workflow, outcome):
                outcome = outcome.strip().lower()
                outcome = OUTCOMES.get(outcome, outcome)
                known = outcome in ("success", "failure")
                self._tasks.labels(workflow_of(workflow), outcome if known else self._labels.outcome(outcome)).inc()
            case events.SessionEnded(workflow, calls, tokens, cost_usd):
                self._session_steps.labels(workflow_of(workflow)).observe(calls)
                self._session_tokens.labels(workflow_of(workflow)).observe(tokens)
                self._session_cost.labels(workflow_of(workflow)).observe(cost_usd)

    def _count_trip(self, issued: Issued, now: float) -> None:
        command = issued.command
        self._trips.labels(*self._trip_labels(command)).inc()
        if issued.step and issued.step.source == GUARD:
            self._guard_trips.labels(*self._trip_labels(command)).inc()
        if issued.step:
            self._command_delay.observe(max(now - issued.step.received, 0.0))
        if command.rule == Rule.DUPLICATE and not command.shadow and (issued.step is None or issued.step.refused):
            workflow = self._labels.workflow(command.workflow)
            self._duplicates.labels(workflow, self._labels.tool(command.tool, workflow)).inc()

    def _trip_labels(self, command: Command) -> tuple[str, ...]:
        mode = "shadow" if command.shadow else "enforce"
        return self._labels.workflow(command.workflow), self._labels.rule(command.rule), command.action, mode
