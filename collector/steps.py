"""Reduces a SpanCall to Steps, which hold its labels, its cost and digests of its content."""

import re
from typing import Any
from zlib import crc32

from msgspec import Struct

from tripcoil.charges import charge
from tripcoil.collector.dialects.base import END, LINK, MODEL, TICK, TOOL, USER, SpanCall
from tripcoil.collector.dialects.messages import Message, Transcript, plain
from tripcoil.collector.dialects.values import Lookup, decoded, first, first_name, name, nothing, text
from tripcoil.collector.records import Attributes
from tripcoil.collector.transcripts import begins_like_a_failure, is_mcp_error, is_refusal, prompt_of, tools_run
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.content import TextContent, excerpt, hands_off, text_content, tool_content
from tripcoil.detectors.deduplication import REBUILT, is_unique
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

    def __init__(self, policy: Policy, received: float | None) -> None:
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
        return [*self._rebuilt_steps(step, call.inputs, tools_traced or call.dialect.traces_tools), step]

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
            self._add_tool(step, call.arguments, call.result, call.error)
        elif call.kind is MODEL:
            step.template = first_name(get, ("tripcoil.template", *call.dialect.template))
            self._add_usage(step, call)
            self._add_words(step, call)
        elif call.kind is USER and call.output and call.output.text:
            step.prompt = text_content(call.output.text, excerpts=False)
        return step

    def _rebuilt_steps(self, step: Step, inputs: Transcript, tools_traced: bool) -> list[Step]:
        """The tools that ran before a model call and, if its messages were logged, its prompt."""
        if tools_traced and not _holds_a_refusal(inputs.last):
            return []
        ran = tools_run(inputs)
        if tools_traced:  # a call that was refused before it began may have no span
            ran = [(request, result) for request, result in ran if is_refusal(plain(result.value))]
        steps = []
        for position, (request, result) in enumerate(ran):
            tool, value = _rebuilt(TOOL, step, step.start - (len(ran) - position) * TICK), plain(result.value)
            tool.name, tool.call_id = request.name, request.id
            tool.failed = result.failed or begins_like_a_failure(value)
            self._add_tool(tool, decoded(request.arguments), value, "" if tool.failed else None)
            steps.append(tool)
        if step.kind is LINK and not ran and (prompt := prompt_of(inputs)):
            steps.append(spoke := _rebuilt(USER, step, step.start))
            spoke.prompt = text_content(prompt, excerpts=False)
        return steps

    def _add_tool(self, step: Step, arguments: Any, result: Any, error: str | None) -> None:
        if error is None and is_mcp_error(result):
            error, step.failed = "", True
        result = plain(result)
        if (error and is_refusal(error)) or is_refusal(result):
            step.paused = says_to_wait(f"{error} {result}")
            step.refused, step.failed, error = True, False, None
        step.tool = tool_content(step.name, arguments, result, error, excerpts=self._excerpts)

    def _add_usage(self, step: Step, call: SpanCall) -> None:
        usage, get = call.usage, call.span.attributes.get
        step.usage_only, step.nested = call.usage_only or call.embedding, call.embedding
        if not usage and (is_refusal(call.error) or (call.output is not None and call.output.text.startswith(MARKER))):
            step.refused, step.failed, step.cost_usd = True, False, 0.0
            return
        model = Model(call.name, call.provider, _server(get), name(get("gen_ai.request.model")))
        charge(step, self._policy, model, usage, call.error)

    def _add_words(self, step: Step, call: SpanCall) -> None:
        if (output := call.output) is not None:
            step.asked = asked = tuple([request.name for request in output.requests[:MAX_ASKED]])
            step.asked_ids = tuple([_unique_id(request.id) for request in output.requests[:MAX_ASKED]])
            if output.text and not output.text.isspace():
                step.said = self._said(output.text, asked)
        elif _ended_with_an_answer(call):
            step.asked = ()
        if call.inputs is None:
            return
        if results := call.inputs.last.results:
            step.answers = _unique_id(results[-1].id)
        elif prompt := prompt_of(call.inputs):
            step.prompt = text_content(prompt, excerpts=False)

    def _said(self, words: str, asked: tuple[str, ...]) -> TextContent:
        """Text beside a tool call is only displayed, so it needs no digest, unless the call is a handoff."""
        if asked and not hands_off(asked[-1]):
            return TextContent(excerpt(words) if self._excerpts else "")
        return text_content(words, excerpts=self._excerpts)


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
    return any(map(is_refusal, [plain(result.value) for result in message.results]))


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
