"""Reduces a Call to Steps, leaving its content behind."""

import re
from typing import Any

from msgspec import structs

from tripcoil.collector.dialects.base import Call
from tripcoil.collector.dialects.messages import plain
from tripcoil.collector.dialects.values import Lookup, amount, decoded, dig, first, name, nothing, text
from tripcoil.collector.prices import price
from tripcoil.collector.transcripts import prompt_of, tools_run
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.seen import REBUILT
from tripcoil.detectors.step import Kind, Step

MAX_ASKED = 64
_RISKS = {f"{prefix}{risk}": risk for risk in range(5) for prefix in ("R", "r", "")}
_WRAPPING = 300  # characters that a framework may put before a refusal
_BEFORE_REFUSAL = re.compile(r"\W*$|.*(error|exception|blocked|paused|stopped|tripped|denied).*$", re.IGNORECASE)
# With no tool span, only the result's first words can show a failure.
_FAILURE = re.compile(
    r"""\s*( \{\s*["']error["']\s*:\s*(?!null|none|false|["']{2})\S
           | traceback\ \(
           | (an\ |tool\ )?error(\ (occurred|executing|while|calling)\b|\s*:(?!\s*(0|none)\b))
           | [\w.]{1,80}(error|exception)[:(] )""",
    re.IGNORECASE | re.VERBOSE,
)
_TICK = 1e-6


class StepMaker:
    def __init__(self, policy: Policy, received: float | None) -> None:
        self._policy = policy
        self._received = received
        own = policy.attributes
        self._workflow = (*own.workflow, "tripcoil.workflow")
        self._tenant = (*own.tenant, "tripcoil.tenant", "tenant.id")
        self._user = (*own.user, "tripcoil.user", "user.id", "enduser.id")
        self._of_resource: dict[int, tuple[str, str, str]] = {}

    def steps(self, call: Call) -> list[Step]:
        """The call's own step, after any that only its messages show."""
        step = self._step(call)
        return [*self._before(call, step), step]

    def _step(self, call: Call) -> Step:
        span, get = call.span, _own_values(call)
        step = Step(call.kind, span.trace_id, span.span_id, span.start, call.end, self._received or call.end)
        step.session, step.parent_id, step.source = call.session or span.trace_id, span.parent_id, call.source
        step.agent, step.agent_name, step.ties = call.agent or "", call.agent_name, call.ties
        workflow, tenant, user = self._resource_labels(call)
        step.workflow = name(first(get, self._workflow)) or workflow
        step.tenant = name(first(get, self._tenant)) or tenant
        step.user = name(first(get, self._user)) or user
        if call.kind is Kind.LINK:
            return step
        step.name, step.call_id, step.failed = call.name, call.call_id, call.error is not None
        step.outcome = name(get("tripcoil.outcome"))
        step.queued = amount(get("tripcoil.queued_seconds"))
        if call.kind is Kind.TOOL:
            step.risk = _risk(span.attributes.get, get("tripcoil.risk"))
            self._add_tool(step, call.arguments, call.result, call.error)
        elif call.kind is Kind.MODEL:
            step.template = name(get("tripcoil.template") or first(span.attributes.get, call.dialect.template))
            self._add_model(step, call)
        elif call.kind is Kind.USER and call.output and call.output.text:
            step.prompt = text_content(call.output.text, excerpts=self._policy.excerpts)
        return step

    def _before(self, call: Call, step: Step) -> list[Step]:
        """The tools that ran before a model call and, if they were logged, its prompt."""
        if call.inputs is None or call.dialect.traces_tools:
            return []
        ran = tools_run(call.inputs)
        prompt = prompt_of(call.inputs) if call.kind is Kind.LINK and not ran else ""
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

    def _resource_labels(self, call: Call) -> tuple[str, str, str]:
        resource = call.span.resource
        if (labels := self._of_resource.get(id(resource))) is None:
            get = resource.get
            workflow = name(first(get, self._workflow) or get("service.name"))
            labels = self._of_resource[id(resource)] = (
                workflow,
                name(first(get, self._tenant)),
                name(first(get, self._user)),
            )
        return labels

    def _add_tool(self, step: Step, arguments: Any, result: Any, error: str | None) -> None:
        if error is None and _is_mcp_error(result):
            error, step.failed = "", True
        result = plain(result)
        if _is_refusal(error) or _is_refusal(result):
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
            step.asked = tuple(request.name for request in output.requests[:MAX_ASKED])
            if output.text and not output.text.isspace():
                step.said = text_content(output.text, excerpts=excerpts)
        if call.inputs is not None and (prompt := prompt_of(call.inputs)):
            step.prompt = text_content(prompt, excerpts=excerpts)
        if not usage and (_is_refusal(call.error) or (output is not None and output.text.startswith(MARKER))):
            step.refused, step.failed = True, False


def _own_values(call: Call) -> Lookup:
    get, metadata = call.span.attributes.get, call.metadata
    return get if metadata is nothing else lambda key: get(key) or metadata(key)


def _is_refusal(value: Any) -> bool:
    """The marker comes first, after at most a framework's words for an error. Further in, it is only quoted."""
    if type(value) is dict:
        return any(type(each) is str and each.startswith(MARKER) for each in value.values())
    if type(value) is not str or (position := value.find(MARKER, 0, _WRAPPING)) < 0:
        return False
    if value[0] == "{" and type(structure := decoded(value)) is dict:
        return _is_refusal(structure) or _is_refusal(plain(structure.get("content")))
    return _BEFORE_REFUSAL.match(value[:position]) is not None


def _is_mcp_error(result: Any) -> bool:
    if type(result) is str and "isError" not in result:
        return False
    return dig(decoded(result), "isError") is True


def _risk(get: Lookup, declared: object) -> int | None:
    """A server's hints about its own tools are not trusted with more than R2."""
    if declared is not None:
        return _RISKS.get(name(declared))
    hints = decoded(get("mcp.tool.annotations"))
    if type(hints) is not dict:
        return None
    if hints.get("readOnlyHint") is True:
        return 0 if hints.get("openWorldHint") is False else 1
    return 2 if hints.keys() & {"readOnlyHint", "destructiveHint"} else None
