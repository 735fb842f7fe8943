"""Turns what an agent says of its calls into Steps."""

import secrets
from typing import Any

import msgspec

from tripcoil.charges import charge
from tripcoil.control.access import ApiToken
from tripcoil.control.check_api.bodies import CallContext, Report, Used, read_used
from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.command_builder import command_id
from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.decisions.outcomes import mcp_error
from tripcoil.detectors.guard_matching import REPORT
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.prices import Model
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.usage import Usage
from tripcoil.detectors.waits import says_to_wait


class ReportStepMaker:
    def __init__(
        self, context: CallContext, call: Call, service: str, token: ApiToken, policy: Policy, now: float
    ) -> None:
        self._service, self._scope = service, token.scope if token.confined else None
        self._context, self._call, self._policy, self._now = context, call, policy, now
        self._id = context.call_id or secrets.token_hex(
            8
        )  # with a call id, a report that is sent again is the same step

    def expected(self, estimate: dict[str, Any] | None) -> Step:
        """The call that is about to run."""
        step = self._step(Kind.TOOL if self._call.tool else Kind.MODEL, self._call.tool or "")
        if (used := read_used(estimate, "estimate")) and (used.usage or used.cost_usd is not None):
            self._charge(step, used)
        return step

    def refusal(self, message: str) -> Step:
        step = self._tool(None, message, None)
        step.refused, step.paused = True, says_to_wait(message)
        return step

    def reported(self, report: Report) -> list[Step]:
        tool, used, excerpts, steps = self._call.tool, read_used(report.usage, "usage"), self._policy.excerpts, []
        if report.prompt is not None:
            steps.append(self._step(Kind.USER))
            steps[-1].prompt = text_content(report.prompt, excerpts=False)
        # With a tool, tokens are those of the model call that asked for it, and a bare cost is the tool's own.
        by_model = used is not None and bool(
            not tool or used.usage or (used.model.name and used.usage.cost_usd is None)
        )
        if by_model or report.text is not None or report.asked_tools is not None:
            spent = used if used and by_model else Used(Model(""), Usage())
            steps.append(self._step(Kind.MODEL, spent.model.name))
            self._charge(steps[-1], spent, None if tool else error_of(report))
            steps[-1].said = None if report.text is None else text_content(report.text, excerpts=excerpts)
            implied = (tool,) if tool else () if report.done or report.agent_done else None
            steps[-1].asked = implied if report.asked_tools is None else tuple(report.asked_tools)
        if tool:
            steps.append(self._tool(None if by_model else used, report.result, error_of(report)))
        for step in steps:
            step.start -= report.seconds
        for earlier in steps[:-1]:
            earlier.end = earlier.start
        if steps:
            steps[-1].queued = report.queued_seconds
        if report.agent_done and not report.done:
            steps.append(self._step(Kind.END))
            steps[-1].parent_id = self._call.session  # or it would end the turn
        elif report.done or report.outcome:
            steps.append(self._step(Kind.END))
        if report.outcome:
            steps[-1].outcome = report.outcome
        return steps

    def _tool(self, used: Used | None, result: object, error: str | None) -> Step:
        step = self._step(Kind.TOOL, self._call.tool or "")
        if used:
            step.call_id, step.cost_usd = used.response_id or step.call_id, used.cost_usd or used.usage.cost_usd
        step.tool = tool_content(step.name, self._context.arguments, result, error, excerpts=self._policy.excerpts)
        step.refused = any(isinstance(text, str) and text.startswith(MARKER) for text in (result, error))
        step.failed = error is not None and not step.refused
        step.paused = step.refused and says_to_wait(f"{result} {error}")
        return step

    def _step(self, kind: Kind, name: str = "") -> Step:
        context, call, now = self._context, self._call, self._now
        span_id = command_id(call.session, kind, self._id)[:16]
        step = Step(
            kind,
            "",
            span_id,
            now,
            now,
            now,
            context.session,
            name=name,
            service=self._service,
            token_scope=self._scope,
            source=REPORT,
            risk=call.risk,
        )
        step.workflow, step.tenant, step.user, step.run = call.workflow, call.tenant, call.user, context.run or ""
        step.agent, step.agent_name = call.agent if context.agent_id is None else context.agent_id, call.agent
        if kind is Kind.TOOL or (kind is Kind.MODEL and not call.tool):
            step.call_id = context.call_id or ""
        return step

    def _charge(self, step: Step, used: Used, error: str | None = None) -> None:
        step.call_id = used.response_id or step.call_id
        charge(step, self._policy, used.model, used.usage, error, used.cost_usd)


def error_of(report: Report) -> str | None:
    """None for a success."""
    if report.error in (None, False, ""):
        return mcp_error(report.result)
    if report.error is True:
        return ""
    return report.error if isinstance(report.error, str) else msgspec.json.encode(report.error).decode()
