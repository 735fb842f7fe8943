"""Reduces a SpanCall to Steps, which hold its labels, its cost and digests of its content."""

import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

from msgspec import Struct

from tripcoil.charges import charge
from tripcoil.collector.dialects.base import END, LINK, MODEL, TICK, TOOL, USER, SpanCall
from tripcoil.collector.dialects.messages import Message, ToolRequest, ToolResult, Transcript
from tripcoil.collector.dialects.values import Lookup, call_arguments, decoded, first, first_name, name, nothing, text
from tripcoil.collector.records import Attributes, Span
from tripcoil.collector.transcripts import prompt_of, tools_run
from tripcoil.collector.unknown import LengthLimits, is_hidden
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.content import TextContent, text_content, tool_content
from tripcoil.detectors.content.repetition import is_repetitive
from tripcoil.detectors.deduplication import REBUILT, is_unique
from tripcoil.detectors.envelopes import begins_like_a_failure, codex_result, is_refusal, unwrap
from tripcoil.detectors.loops.requests import number_of
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.prices import Model
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.usage import amount
from tripcoil.detectors.waits import says_to_wait

MAX_ASKED = 64  # names of the tools that one reply asked for
_RISKS = {f"{prefix}{risk}": risk for risk in range(5) for prefix in ("R", "r", "")}
_ANSWERED = re.compile(r"\W*(stop|end_turn)\W*")
_LATEST = 1e10  # Unix seconds
_HOST = ("service.name", "service.instance.id", "host.name")


class StepMaker:
    """For the calls of one request."""

    def __init__(self, policy: Policy, received: float | None, spans: Sequence[Span] = ()) -> None:
        self._limits = LengthLimits(spans)
        self._policy = policy
        self._excerpts = policy.excerpts
        self._received = received
        self._labeller = Labeller(policy)

    def steps(self, call: SpanCall, tools_traced: bool) -> list[Step]:
        """The call's own step, after any that only its messages show."""
        if call.kind is LINK and call.inputs is None:
            return [self._bare_step(call)]
        step = self._step(call)
        if call.inputs is None:
            return [step]
        return [*self._rebuilt_steps(step, call, call.inputs, tools_traced), step]

    def is_hidden(self, content: Any) -> bool:
        return is_hidden(content) or self._limits.have_cut(content)

    def _bare_step(self, call: SpanCall) -> Step:
        """When the call was made, where in its trace, and for whom."""
        span, end, labels = call.span, call.end, self._labeller.labels_of(call)
        return Step(
            call.kind,
            span.trace_id,
            span.span_id,
            span.start,
            end,
            self._received or end,
            call.session or span.trace_id,
            parent_id=span.parent_id,
            workflow=labels.workflow,
            tenant=labels.tenant,
            user=labels.user,
            agent=call.agent or "",
            agent_name=call.agent_name,
            source=call.source,
            link_flags=call.link_flags,
            run=labels.run,
            service=labels.service,
            host=labels.host,
            trailing_seconds=span.end - end if span.end > end else 0.0,
        )

    def _step(self, call: SpanCall) -> Step:
        step, get = self._bare_step(call), call.span.attributes.get
        step.name, step.call_id, step.failed = call.name, call.call_id, call.error is not None
        if outcome := get("tripcoil.outcome"):
            step.outcome = name(outcome)
        if queued := get("tripcoil.queued_seconds"):
            step.queued = amount(queued)
        if turn := get("tripcoil.turn"):
            step.turn = amount(turn, most=_LATEST)
        if call.kind is TOOL:
            step.risk = _risk(get)
            is_known = self._add_tool(step, call.arguments, call.result, call.error)
            step.incomplete = not (is_known or step.refused or has_whole_tool_spans(call))
        elif call.kind is MODEL:
            step.template = first_name(get, ("tripcoil.template", *call.dialect.template))
            self._add_usage(step, call)
            self._add_words(step, call)
        elif call.kind is USER and call.output:
            step.prompt = _prompt(call.output.text)
        return step

    def _rebuilt_steps(self, step: Step, call: SpanCall, inputs: Transcript, tools_traced: bool) -> list[Step]:
        """The tools that ran before a model call and, if its messages were logged, its prompt."""
        if tools_traced and not _holds_a_refusal(inputs.last):
            return []
        ran = tools_run(inputs)
        if tools_traced:  # a call that was refused before it began may have no span
            ran = [(request, result) for request, result in ran if request.name and _is_refused(result)]
        steps = [self._rebuilt_tool(step, (len(ran) - position) * TICK, *each) for position, each in enumerate(ran)]
        if call.output and not tools_traced and (call.dialect.omits_requests or (ran and not ran[0][0].name)):
            asked = [request for request in call.output.requests[:MAX_ASKED] if request.id and request.name]
            steps += [self._rebuilt_tool(step, 0.0, request, None) for request in asked]
        if step.kind is LINK and not ran and (prompt := _prompt(prompt_of(inputs))):
            steps.append(spoke := _rebuilt(USER, step, step.start))
            spoke.prompt = prompt
        return steps

    def _rebuilt_tool(self, model: Step, before: float, request: ToolRequest, result: ToolResult | None) -> Step:
        """With no result, or with a request that has no name, it is half of a step. The session joins the halves."""
        step = _rebuilt(TOOL, model, model.start - before)
        step.name, step.call_id, step.incomplete = request.name, request.id, not (request.name and result)
        value = result and unwrap(result.value)
        step.failed = bool(result and value and (result.failed or value.failed or begins_like_a_failure(value.value)))
        self._add_tool(step, call_arguments(request.arguments), value and value.value, "" if step.failed else None)
        return step

    def _add_tool(self, step: Step, arguments: Any, result: Any, error: str | None) -> bool:
        """Returns whether its arguments are known, and nothing was hidden."""
        returned = unwrap(result)
        result, exit_code = codex_result(returned.value)
        step.call_id = name(returned.call_id) or step.call_id
        if (returned.failed or exit_code) and error is None:
            error, step.failed = exit_code or "", True
        if (error and is_refusal(error)) or is_refusal(result):
            step.paused = says_to_wait(f"{error} {result}")
            step.refused, step.failed, error = True, False, None
        if not step.name or self.is_hidden(arguments):
            arguments = None
        if hidden := self.is_hidden(result):
            result = None
        if error and is_hidden(error):
            error, hidden = "", True
        # Only the arguments show whether a result may hold a secret.
        step.tool = tool_content(step.name, arguments, result, error, excerpts=self._excerpts and bool(step.name))
        return arguments is not None and not hidden

    def _add_usage(self, step: Step, call: SpanCall) -> None:
        usage, get = call.usage, call.span.attributes.get
        step.usage_only, step.nested = call.usage_only or call.embedding, call.embedding
        step.call_counts = call.stands_for, 0
        if not usage and (is_refusal(call.error) or (call.output is not None and call.output.text.startswith(MARKER))):
            step.refused, step.failed, step.cost_usd = True, False, 0.0
            return
        model = Model(call.name, call.provider, _server(get), name(get("gen_ai.request.model")))
        charge(step, self._policy, model, usage, call.error)

    def _add_words(self, step: Step, call: SpanCall) -> None:
        if (output := call.output) is not None:
            step.asked = tuple([request.name for request in output.requests[:MAX_ASKED]])
            step.asked_ids = tuple([_unique_id(request.id) for request in output.requests[:MAX_ASKED]])
            if output.text and not (output.text.isspace() or is_hidden(output.text)):
                step.said = text_content(output.text, excerpts=self._excerpts)
            if is_repetitive(output.reasoning):
                step.said = step.said or TextContent()
                step.said.repeated += len(output.reasoning)
        elif _ended_with_an_answer(call):
            step.asked = ()
        if call.inputs is None:
            return
        if results := call.inputs.last.results:
            step.answers = _unique_id(results[-1].id)
        else:
            step.prompt = _prompt(prompt_of(call.inputs))


def has_whole_tool_spans(call: SpanCall) -> bool:
    """Whether its library's tool spans have all that its messages have. Logfire scrubs only the former."""
    return call.dialect.traces_tools and "logfire.version" not in call.span.resource


def _prompt(words: str) -> TextContent | None:
    return text_content(words, excerpts=False) if words and not is_hidden(words) else None


def _rebuilt(kind: Kind, model: Step, at: float) -> Step:
    """A step with no span of its own, which a model call's messages show."""
    step = Step(kind, model.trace_id, model.span_id, at, at, model.received, model.session)
    step.parent_id, step.agent, step.agent_name = model.parent_id, model.agent, model.agent_name
    step.workflow, step.tenant, step.user, step.source = model.workflow, model.tenant, model.user, REBUILT
    return step


def _server(get: Lookup) -> str:
    address = first_name(get, ("server.address", "gen_ai.openai.api_base"))
    return f"{address}:{name(port)}" if address and (port := get("server.port")) and "/" not in address else address


def _unique_id(call_id: str) -> int:
    return number_of(call_id) if is_unique(call_id) else 0


def _holds_a_refusal(message: Message) -> bool:
    return any(map(_is_refused, message.results))


def _is_refused(result: ToolResult) -> bool:
    return MARKER in text(result.value) and is_refusal(unwrap(result.value).value)


def _ended_with_an_answer(call: SpanCall) -> bool:
    """With content off, the finish reason still tells. Gemini also says "stop" when it asks for a tool."""
    reason = text(first(call.span.attributes.get, call.dialect.finish_reason))
    return _ANSWERED.fullmatch(reason) is not None and "gemini" not in call.name


def _risk(get: Lookup) -> int | None:
    """A server's hints about its own tools are not trusted with more than R2."""
    if (declared := get("tripcoil.risk")) is not None:
        return _RISKS.get(name(declared))
    hints = decoded(get("mcp.tool.annotations"))
    if type(hints) is not dict:
        return None
    if hints.get("readOnlyHint") is True:
        return 0 if hints.get("openWorldHint") is False else 1
    return 2 if hints.keys() & {"readOnlyHint", "destructiveHint"} else None


class Labels(Struct, gc=False):
    """Whose work a call is. `run` names the process that `tripcoil run` started."""

    workflow: str = ""
    tenant: str = ""
    user: str = ""
    run: str = ""
    host: int = 0
    service: str = ""


class Labeller:
    """Labels one request's calls. A session keeps its first labels, so only the first of similar spans is read."""

    def __init__(self, policy: Policy) -> None:
        self._workflow, self._tenant, self._user = policy.attributes.label_keys()
        self._by_resource: dict[int, Labels] = {}
        self._by_group: dict[tuple[int, str, str, Kind], Labels] = {}

    def labels_of(self, call: SpanCall) -> Labels:
        span = call.span
        group = id(span.resource), span.trace_id, call.session, call.kind
        if (labels := self._by_group.get(group)) is None or call.kind is END:
            labels = self._of_resource(span.resource)
            if call.metadata is not nothing:
                labels = self._read(call.metadata, labels)
            labels = self._by_group[group] = self._read(span.attributes.get, labels)
        return labels

    def _of_resource(self, resource: Attributes) -> Labels:
        if (labels := self._by_resource.get(id(resource))) is None:
            defaults = Labels(workflow=name(resource.get("service.name")), run=name(resource.get("tripcoil.run")))
            defaults.service = defaults.workflow
            defaults.host = crc32(repr([name(resource.get(key)) for key in _HOST]).encode()) >> 1
            labels = self._by_resource[id(resource)] = self._read(resource.get, defaults)
        return labels

    def _read(self, get: Lookup, defaults: Labels) -> Labels:
        return Labels(
            first_name(get, self._workflow) or defaults.workflow,
            first_name(get, self._tenant) or defaults.tenant,
            first_name(get, self._user) or defaults.user,
            defaults.run,
            defaults.host,
            defaults.service,
        )
