"""Says what is missing from each service's traces, which checks that disables, and which setting fixes it."""

import json
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import lru_cache

from msgspec import Struct

from tripcoil.collector.dialects import CONVENTIONS
from tripcoil.collector.dialects.base import Dialect
from tripcoil.collector.dialects.genai import MCP, Logfire
from tripcoil.collector.dialects.message_logs import MessageLogs
from tripcoil.collector.traffic_stats import ServiceStats, TrafficStats
from tripcoil.detectors.content import Intent, tool_content
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.session_key import SessionKey, set_apart_by

_NAMES_SHOWN = 8
_LATE = 3.0  # seconds; a call that waited this long was in a batch with the default delay of 5
_OLD = 15.0  # seconds; longer than that delay explains
_RARE = 20  # one call in so many may look cut off by chance
_ENOUGH = 10  # tool calls, by which a model call would have come
# Findings under which a run's loops and spend are still seen.
_ADVICE = {"batch_delay", "old_spans", "no_service_name", "no_agent_spans", "undeclared_writes", "session_id_collision"}
_ADVICE |= {"no_session_id"}
_LOOP_RULES = "repeats, near-duplicates, cycles and no-progress windows"


class TraceProblem(Struct):
    code: str
    problem: str
    blinds: str
    fix: str

    @property
    def is_blinding(self) -> bool:
        return self.code not in _ADVICE


class Diagnosis(Struct):
    service: str
    recognised: list[str]
    records: int  # spans and log records examined, which on a busy server are a sample
    model_calls: int  # as reported: a call that two instrumentations report may count twice here
    tool_calls: int
    findings: list[TraceProblem]


def diagnose(traffic: TrafficStats, policy: Policy, shared_ids: bool = True) -> list[Diagnosis]:
    compiled = CompiledPolicy(policy)
    has_models = any(stats.model_calls or stats.totals for stats in traffic.services.values())
    found = [
        Diagnosis(
            service,
            [dialect.title for dialect, _ in stats.dialects.most_common()],
            stats.records,
            stats.model_calls,
            stats.tool_calls,
            list(_findings(service, stats, compiled, has_models)),
        )
        for service, stats in traffic.services.items()
    ]
    return with_shared_ids(found, traffic.set_apart() if shared_ids else [])


def with_shared_ids(diagnoses: list[Diagnosis], sessions: Iterable[SessionKey]) -> list[Diagnosis]:
    """`sessions` were renamed because another user or workflow had their id first."""
    found = {each.service: each for each in diagnoses}
    set_apart: dict[str, set[str]] = {}
    for key in sessions:
        set_apart.setdefault(key.service or key.workflow or "unknown_service", set()).add(key.id)
    for service, names in set_apart.items():
        for finding in _shared_ids(sorted(names)):
            found.setdefault(service, Diagnosis(service, [], 0, 0, 0, [])).findings.append(finding)
    return [found[service] for service in sorted(found)]


def _shared_ids(sessions: list[str]) -> Iterator[TraceProblem]:
    if names := [name for name in sessions if set_apart_by(name, "user")]:
        yield TraceProblem(
            "shared_session_id",
            f"Different users share a session id, and are judged apart as {_listed(names)}.",
            "budgets for each conversation; calls that name no user count as the first user's",
            "give each conversation an id of its own, not a constant or one that is made at start-up",
        )
    if names := [name for name in sessions if set_apart_by(name, "workflow")]:
        yield TraceProblem(
            "session_id_collision",
            f"A session id is shared with another service or workflow, and is judged apart as {_listed(names)}.",
            "nothing if they are different conversations; if they are one, each part has a budget of its own",
            "use random ids; or, for one conversation, pass on the trace or set the same tripcoil.workflow in both",
        )


def _findings(service: str, stats: ServiceStats, compiled: CompiledPolicy, has_models: bool) -> Iterator[TraceProblem]:
    if not stats.dialects:
        scopes = _listed([scope or "(unnamed)" for scope, _ in stats.scopes.most_common()])
        found, blinds = "Nothing here is a model or tool call.", "everything"
        if stats.embeddings:
            found = "This service has only embeddings or other calls that spend, and no chat or tool call."
            blinds = "nothing if that is all it does, since their cost is counted; else everything but that cost"
        yield TraceProblem(
            "no_agent_spans",
            f"{found} The instrumentation scopes are {scopes}.",
            blinds,
            "if this service runs an agent, instrument its framework or model client as in docs/frameworks.md",
        )
        return
    main = _main_dialect(stats)
    if not (isinstance(main, MCP) and has_models):  # an MCP server's spans only repeat what its agent reports
        yield from _content(stats, main)
    yield from _placeholders(stats, Logfire() if stats.through_logfire else main)
    yield from _delivery(stats)
    yield from _spend(stats, main, has_models)
    yield from _writes(stats, compiled)
    if service.startswith("unknown_service"):
        yield TraceProblem(
            "no_service_name", "The service has no name.", "policy by workflow", "set OTEL_SERVICE_NAME to its workflow"
        )


def _main_dialect(stats: ServiceStats) -> Dialect:
    """Whose advice to give: a framework's before a model client's, and any library's before the conventions'."""

    def rank(dialect: Dialect) -> tuple[bool, bool, bool, int]:
        is_general = dialect is CONVENTIONS or isinstance(dialect, MessageLogs)
        return not isinstance(dialect, MCP), dialect.traces_tools, not is_general, stats.dialects[dialect]

    return max(stats.dialects, key=rank)


def _content(stats: ServiceStats, main: Dialect) -> Iterator[TraceProblem]:
    if not stats.tool_calls and (stats.asked_for_tools or not stats.with_messages):
        yield TraceProblem(
            "no_tool_calls",
            "There are no tool spans, and no messages from which to rebuild tool calls.",
            f"{_LOOP_RULES}, and limits on tools",
            main.content_fix,
        )
    elif (stats.with_arguments + stats.hidden_calls) * 2 < stats.tool_calls:
        yield TraceProblem(
            "content_off",
            f"{stats.tool_calls - stats.with_arguments} of {stats.tool_calls} tool calls have no arguments.",
            f"{_LOOP_RULES}; only runs of failures, counts and budgets are judged",
            main.content_fix,
        )
    elif stats.with_result * 2 < stats.tool_calls:
        yield TraceProblem(
            "no_results",
            f"{stats.tool_calls - stats.with_result} of {stats.tool_calls} tool calls have no result.",
            "no-progress windows, and repeats of calls that succeed",
            main.result_fix or main.content_fix,
        )
    if tools := [tool for tool, equal in stats.repeats_equal.items() if not equal]:
        yield TraceProblem(
            "results_never_equal",
            f"Equal calls of {_listed(tools)} never gave equal results.",
            "repeats and cycles of those tools while they succeed, unless each result really is news",
            f"look at two such results in the traces from {main.title}; if an id or a wrapper is all that differs,"
            " leave it out of the result or judge the tool with a Guard, and meanwhile set its max_calls in the policy",
        )
    if not (stats.with_session or stats.hidden_ids):
        yield TraceProblem(
            "no_session_id",
            "No span has a session id, so each trace or transcript is a session.",
            "budgets and idling across turns, and commands for a Guard, which knows its session by id",
            main.session_fix,
        )


def _placeholders(stats: ServiceStats, main: Dialect) -> Iterator[TraceProblem]:
    calls = stats.model_calls + stats.tool_calls
    if stats.hidden_calls * _RARE > calls:
        yield TraceProblem(
            "placeholder_content",
            f"{stats.hidden_calls} of {max(calls, stats.hidden_calls)} calls have content that was scrubbed,"
            " redacted or truncated, and is taken as unknown.",
            f"{_LOOP_RULES} among those calls, unless the model's messages still have that content",
            main.unmask_fix,
        )
    if stats.hidden_ids:
        yield TraceProblem(
            "placeholder_ids",
            f"A placeholder stands for {_listed(sorted(stats.hidden_ids))}, which is taken as not set.",
            "for a session id, budgets across turns and commands for a Guard; for a user or a tenant, their daily caps",
            main.unmask_fix,
        )


def _delivery(stats: ServiceStats) -> Iterator[TraceProblem]:
    if stats.overwritten_spans:
        yield TraceProblem(
            "overwritten_spans",
            f"LiteLLM wrote its calls onto {stats.overwritten_spans} of your own spans, which keep only the last.",
            "everything, for the earlier calls under each of those spans",
            "set USE_OTEL_LITELLM_REQUEST_SPAN=true",
        )
    if stats.cut_spans:
        yield TraceProblem(
            "dropped_attributes",
            f"{stats.cut_spans} spans lost attributes to the exporter's limit.",
            "token and cost budgets, and the start of turns, wherever no other span has the same facts",
            "set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000",
        )
    if stats.sampled_spans:
        yield TraceProblem(
            "sampling",
            f"{stats.sampled_spans} spans came through a sampler.",
            "everything, for the runs that it drops",
            "set OTEL_TRACES_SAMPLER=always_on, and in a Collector send to tripcoil before any sampling processor",
        )
    if _LATE < stats.longest_wait <= _OLD:
        yield TraceProblem(
            "batch_delay",
            f"Calls waited up to {stats.longest_wait:.1f} s to be exported.",
            "nothing, but every command comes that much later",
            stats.dialects.most_common(1)[0][0].delay_fix,
        )
    elif stats.longest_wait > _OLD and stats.since:  # a file may hold whole runs in one request
        yield TraceProblem(
            "old_spans",
            f"Calls arrived up to {timedelta(seconds=round(stats.longest_wait))} after they ended.",
            "nothing, but commands for a live run would come that much later",
            "none if they are recorded; else check the sender's clock, and any queue or tail sampler on the way",
        )


def _spend(stats: ServiceStats, main: Dialect, has_models: bool) -> Iterator[TraceProblem]:
    if stats.totals and stats.without_tokens == stats.model_calls:
        yield TraceProblem(
            "late_usage",
            "Token counts come only as a total, when a run has ended.",
            "token and cost budgets within a run",
            "send the agent's model calls through `tripcoil gateway`",
        )
    elif stats.tool_calls >= _ENOUGH and not has_models:
        yield TraceProblem(
            "no_model_calls",
            "There are tool calls, but no service reports model calls.",
            "token and cost budgets",
            "instrument the model client too, or send its calls through `tripcoil gateway`",
        )
    elif stats.without_tokens:
        yield TraceProblem(
            "no_tokens",
            f"{stats.without_tokens} of {stats.model_calls} model calls have no token counts; costs are estimates.",
            "exact token and cost budgets: each such call is charged the policy's estimate",
            "set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000" if stats.cut_spans else main.usage_fix,
        )
    if stats.unpriced:
        model = json.dumps(next(iter(stats.unpriced)) or "MODEL")
        yield TraceProblem(
            "unpriced",
            f"No price is known for {_listed([each or '(unnamed)' for each in stats.unpriced])}.",
            "exact cost budgets: their calls are charged the policy's estimate",
            f"add dollars per million tokens to the policy: prices: {{{model}: {{input: 0.15, output: 0.60}}}}",
        )


def _writes(stats: ServiceStats, compiled: CompiledPolicy) -> Iterator[TraceProblem]:
    writes: dict[str, list[str]] = {}
    for workflow, tool in stats.without_risk:
        undeclared = compiled.rules_for(workflow).risk_of(tool, None) is None
        if undeclared and _looks_like_a_write(tool):
            writes.setdefault(workflow, []).append(tool)
    for workflow, tools in writes.items():
        entry = f"{json.dumps(workflow or '*')}: {{tools: {{{json.dumps(tools[0])}: {{risk: R3}}}}}}"
        yield TraceProblem(
            "undeclared_writes",
            f"These tools look like writes and have no risk class: {_listed(tools)}.",
            "refusal of a write that is made twice or during an outage, and limits on writes",
            f"add each to the policy: workflows: {{{entry}}}",
        )


@lru_cache(4096)
def _looks_like_a_write(tool: str) -> bool:
    return tool_content(tool, {}, None, None).intent is Intent.EFFECT


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
