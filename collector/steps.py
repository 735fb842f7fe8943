"""Reduces a Call to Steps, leaving its content behind."""

import re
from typing import Any

from msgspec import structs

from tripcoil.collector.dialects.base import Call
from tripcoil.collector.dialects.messages import Transcript, plain
from tripcoil.collector.dialects.values import Lookup, amount, decoded, dig, first, first_name, name, nothing, text
from tripcoil.collector.transcripts import prompt_of, tools_run
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.content import TextContent, excerpt, hands_off, text_content, tool_content
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.prices import price
from tripcoil.detectors.seen import REBUILT
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.waits import says_to_wait

MAX_ASKED = 64
_RISKS = {f"{prefix}{risk}": risk for risk in range(5) for prefix in ("R", "r", "")}
_WRAPPING = 300  # characters that a framework may put before a refusal
_BEFORE_REFUSAL = re.compile(r"\W*|.*(error|exception|fail|blocked|paused|stopped|tripped|denied).*", re.IGNORECASE)
# With no tool span, only the result's first words can show a failure.
_FAILURE = re.compile(
    r"""\s*( \{\s*["']error["']\s*:\s*(?!null|none|false|["']{2})\S
           | traceback\ \(
           | (an\ |tool\ )?error(\ (occurred|executing|while|calling)\b|\s*:(?!\s*(0|none)\b))
           | [\w.]{1,80}(error|exception)[:(] )""",
    re.IGNORECASE | re.VERBOSE,
)
_ANSWERED = re.compile(r"\W*(stop|end_turn)\W*")
_TICK = 1e-6
_LATEST = 1e10  # Unix seconds


class StepMaker:
    def __init__(self, policy: Policy, received: float | None) -> None:
        self._policy = policy
        self._received = received
        own = policy.attributes
        self._workflow = (*own.workflow, "tripcoil.workflow")
        self._tenant = (*own.tenant, "tripcoil.tenant", "tenant.id")
        self._user = (*own.user, "tripcoil.user", "user.id", "enduser.id")
        self._labels: dict[tuple[str, str, Kind], tuple[str, str, str]] = {}

    def steps(self, call: Call, *, tools_traced: bool = False) -> list[Step]:
        """The call's own step, after any that only its messages show."""
        step = self._step(call)
        if call.inputs is None:
            return [step]
        return [*self._before(call, call.inputs, step, tools_traced or call.dialect.traces_tools), step]

    def _step(self, call: Call) -> Step:
        span = call.span
        received, session = self._received or call.end, call.session or span.trace_id
        step = Step(call.kind, span.trace_id, span.span_id, span.start, call.end, received, session)
        step.parent_id, step.source = span.parent_id, call.source
        step.outlived = max(span.end - call.end, 0.0)
        step.agent, step.agent_name, step.ties = call.agent or "", call.agent_name, call.ties
        if call.kind is Kind.LINK and call.inputs is None:
            return step
        get = span.attributes.get
        step.workflow, step.tenant, step.user = self._labels_of(call)
        step.run = name(span.resource.get("tripcoil.run"))
        step.name, step.call_id, step.failed = call.name, call.call_id, call.error is not None
        if outcome := get("tripcoil.outcome"):
            step.outcome = name(outcome)
        if queued := get("tripcoil.queued_seconds"):
            step.queued = amount(queued)
        if turn := get("tripcoil.turn"):
            step.turn = amount(turn, most=_LATEST)
        if call.kind is Kind.TOOL:
            step.risk = _risk(get)
            self._add_tool(step, call.arguments, call.result, call.error)
        elif call.kind is Kind.MODEL:
            step.template = first_name(get, ("tripcoil.template", *call.dialect.template))
            self._add_model(step, call)
        elif call.kind is Kind.USER and call.output and call.output.text:
            step.prompt = text_content(call.output.text, excerpts=self._policy.excerpts)
        return step

    def _before(self, call: Call, inputs: Transcript, step: Step, tools_traced: bool) -> list[Step]:
        """The tools that ran before a model call and, if its messages were logged, its prompt."""
        if tools_traced and not any(_is_refusal(plain(result.value)) for result in inputs.last.results):
            return []
        ran = tools_run(inputs)
        if tools_traced:  # a call that was refused before it began may have no span
            ran = [(request, result) for request, result in ran if _is_refusal(plain(result.value))]
        prompt = prompt_of(inputs) if call.kind is Kind.LINK and not ran else ""
        if not (ran or prompt):
            return []
        blank = Step(Kind.TOOL, step.trace_id, step.span_id, step.start, step.start, step.received, step.session)
        blank.parent_id, blank.agent, blank.agent_name = step.parent_id, step.agent, step.agent_name
        blank.workflow, blank.tenant, blank.user, blank.source = step.workflow, step.tenant, step.user, REBUILT
        if prompt:
            return [structs.replace(blank, kind=Kind.USER, prompt=text_content(prompt, excerpts=self._policy.excerpts))]
        steps = []
        for position, (request, result) in enumerate(ran):
            end = step.start - (len(ran) - position) * _TICK
            tool = structs.replace(blank, name=request.name, call_id=request.id, start=end, end=end)
            value = plain(result.value)
            tool.failed = result.failed or bool(_FAILURE.match(text(value)))
            self._add_tool(tool, decoded(request.arguments), value, "" if tool.failed else None)
            steps.append(tool)
        return steps

    def _labels_of(self, call: Call) -> tuple[str, str, str]:
        """Workflow, tenant and user. A session keeps the first that it hears, so most spans need not be asked."""
        key = call.span.trace_id, call.session, call.kind
        if (labels := self._labels.get(key)) is None or call.kind is Kind.END:
            own, metadata, resource = call.span.attributes.get, call.metadata, call.span.resource.get
            workflow, tenant, user = (
                first_name(own, keys)
                or (metadata is not nothing and first_name(metadata, keys))
                or first_name(resource, keys)
                for keys in (self._workflow, self._tenant, self._user)
            )
            labels = self._labels[key] = workflow or name(resource("service.name")), tenant, user
        return labels

    def _add_tool(self, step: Step, arguments: Any, result: Any, error: str | None) -> None:
        if error is None and _is_mcp_error(result):
            error, step.failed = "", True
        result = plain(result)
        if _is_refusal(error) or _is_refusal(result):
            step.paused = says_to_wait(f"{error} {result}")
            step.refused, step.failed, error = True, False, None
        step.tool = tool_content(step.name, arguments, result, error, excerpts=self._policy.excerpts)

    def _add_model(self, step: Step, call: Call) -> None:
        usage, excerpts = call.usage, self._policy.excerpts
        step.supplement = call.supplement
        step.input_tokens, step.cached_tokens, step.output_tokens = usage.input, usage.cached, usage.output
        if usage:
            step.cost_usd = price(
                self._policy,
                call.name,
                usage.input,
                usage.cached,
                usage.output,
                cache_written=usage.cache_written,
                provider=call.provider,
                at=call.end,
            )
        if step.cost_usd is None:
            step.cost_usd = call.cost_usd or (0.0 if step.failed and not usage else None)
        if (output := call.output) is not None:
            step.asked = tuple([request.name for request in output.requests[:MAX_ASKED]])
            if output.text and not output.text.isspace():
                step.said = _said(output.text, step.asked, excerpts)
        elif _ended_with_an_answer(call):
            step.asked = ()
        if call.inputs is not None and not call.inputs.last.results and (prompt := prompt_of(call.inputs)):
            step.prompt = text_content(prompt, excerpts=excerpts)
        if not usage and (_is_refusal(call.error) or (output is not None and output.text.startswith(MARKER))):
            step.refused, step.failed = True, False


def _ended_with_an_answer(call: Call) -> bool:
    """With content off, the finish reason still tells. Gemini also says "stop" when it asks for a tool."""
    reason = text(first(call.span.attributes.get, call.dialect.finish_reason))
    return _ANSWERED.fullmatch(reason) is not None and "gemini" not in call.name


def _said(words: str, asked: tuple[str, ...], excerpts: bool) -> TextContent:
    """Words that come with a call are judged only in a handoff. Otherwise the call is judged, and they are shown."""
    if asked and not hands_off(asked[-1]):
        return TextContent(excerpt(words) if excerpts else "")
    return text_content(words, excerpts=excerpts)


def _is_refusal(value: Any) -> bool:
    """The marker comes first, after at most a framework's words for an error. Further in, it is only quoted."""
    if type(value) is dict:
        return any(type(each) is str and each.startswith(MARKER) for each in value.values())
    if type(value) is not str or (position := value.find(MARKER, 0, _WRAPPING)) < 0:
        return False
    if value[0] == "{" and type(structure := decoded(value)) is dict:
        return _is_refusal(structure) or _is_refusal(plain(structure.get("content")))
    return _BEFORE_REFUSAL.fullmatch(value[:position]) is not None


def _is_mcp_error(result: Any) -> bool:
    if type(result) is str and "isError" not in result:
        return False
    return dig(decoded(result), "isError") is True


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
