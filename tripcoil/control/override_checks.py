"""Checks an override against the live records: whether it would do anything, and what it acts on."""

import asyncio
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import session_of_claim
from tripcoil.control.sessions.triage import Triage
from tripcoil.control.web import Conflict, NotFound
from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import OF_ONE_SESSION, Action, Command, Scope
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.decisions.overrides import KINDS, Override, Subject, lifted_by
from tripcoil.detectors.decisions.rows import Approval, Write
from tripcoil.detectors.policy.budget_limits import BudgetLimit, limits_of, tool_limits, workflow_limits
from tripcoil.detectors.rule_names import Rule, RuleKind
from tripcoil.detectors.session_key import SessionKey
from tripcoil.streams.history import Summary
from tripcoil.streams.view import View

FIRST_STEP_DELAY = 2.0  # seconds; agents send their steps in the background
POLL = 0.05
MAX_LIFTED_LISTED = 10
SESSIONS_SAMPLED = STEPS_SAMPLED = 50


class NoEffect(Exception):
    """As far as the server knows, the override would do nothing. `force` makes it anyway."""

    def __init__(self, reason: str, status: int = 409) -> None:
        super().__init__(reason)
        self.status = status


class OverrideCheck:
    def __init__(self, control: ControlService, override: Override) -> None:
        self._control, self._view, self._policy, self._asked = control, control.view, control.policy.compiled, override

    async def wait_for_session(self) -> None:
        for _ in range(round(FIRST_STEP_DELAY / POLL)):
            if self._asked.force or self._knows_session():
                return
            await asyncio.sleep(POLL)

    def run(self) -> str | None:
        """Raises if the override would do nothing. Returns a warning if it may do less than its author thinks."""
        asked, view = self._asked, self._view
        lifted = lifted_by(asked, view.active_commands.in_force(asked.at))
        if asked.command:
            _check_liftable(lifted)
        if asked.service and asked.service not in self._policy.policy.services:
            raise NotFound("the policy declares no such service")
        approved = _claim_of(view, asked) if asked.kind == "approve" else None
        if approved and (stop := Triage(view, self._policy, asked.at).stop_of(approved)):
            raise Conflict(f"the action cannot run, because of the {describe(stop)}")
        if not self._knows_session():
            raise NoEffect(f"no session {asked.session!r} has been seen: check its id", 404)
        summary = view.history.summary(asked.session or (lifted[0].session or "" if asked.command else ""))
        action = KINDS[asked.kind].action
        if summary and action not in (None, Action.RELEASE):
            self._check_narrowing(summary)
            return self._check_tool()
        if summary:
            return self._check_release(summary, lifted)
        if action is None:
            return None
        if asked.kind != "reset":
            return self._check_names() or self._check_tool()
        if not (lifted or asked.session):
            self._check_reset()
        return None

    def _knows_session(self) -> bool:
        session, view = self._asked.session, self._view
        if session is None or session in self._control.checked:
            return True
        return bool(
            view.history.summary(session) or view.history.last_trip(session) or view.claims.writes(SessionKey(session))
        )

    def _check_narrowing(self, summary: Summary) -> None:
        for field in ("workflow", "tenant"):
            glob, name = getattr(self._asked, field), getattr(summary, field)
            if glob and name and not fnmatchcase(name, glob) and not self._names_other_tenant(field):
                raise NoEffect(f"the {field} of session {summary.session} is {name!r}, not {glob!r}")

    def _names_other_tenant(self, field: str) -> bool:
        return field == "tenant" and self._view.history.spelling("tenant", self._asked.tenant or "") is not None

    def _check_names(self) -> str | None:
        """An unknown name may still appear later, so only an obvious typing mistake is refused."""
        for field in ("workflow", "tenant", "user"):
            name = getattr(self._asked, field)
            if name is None or (known := self._view.history.spelling(field, name)) == name:
                continue
            if known:
                raise NoEffect(f"no {field} {name!r} has been seen: did you mean {known!r}?", 404)
            if set(name).isdisjoint("*?["):
                return f"no session of {field} {name!r} has been seen; this holds if one comes"
            if field != "workflow" and self._asked.scope is not Scope.TOOL:
                raise NoEffect(f"no {field} {name!r} has been seen, and a {field}'s name cannot be a glob", 404)
        return None

    def _check_tool(self) -> str | None:
        """Tools are not indexed, so this goes by the policy and by the latest steps of a few sessions."""
        asked, history = self._asked, self._view.history
        if not asked.tool:
            return None
        rows = history.sessions(asked.session or asked.workflow or "", SESSIONS_SAMPLED, by_cost=False)
        steps = (step for row in list(rows) for step in history.steps_since(row.id, 0, STEPS_SAMPLED).values())
        names = {step.name for step in steps if step.tool}
        names.update(*(workflow.tools for workflow in self._policy.policy.workflows.values()))
        if any(fnmatchcase(name, asked.tool) for name in names):
            return None
        close = "".join(f" (did you mean {name!r}?)" for name in get_close_matches(asked.tool.lower(), names, 1))
        return f"no tool {asked.tool!r} has been called lately{close}; this holds if one is"

    def _check_reset(self) -> None:
        """For a reset that names no session and lifts no command."""
        asked = self._asked
        field, name = asked.target, asked.named[asked.target]
        if field == "service":
            services = self._view.history.services(asked.at)
            if not any(each.key == name and each.phase is not Phase.CLOSED for each in services):
                raise NoEffect(f"the breaker of {name} is already closed")
        elif not asked.lasts:
            raise NoEffect(f"no command names the {field} {name!r}, so there is nothing to lift")
        elif self._policy.caps_for(field, name) is None:
            raise NoEffect(f"{field} {name!r} is not stopped, and has no daily cap to waive")
        else:
            self._check_names()

    def _check_release(self, summary: Summary, lifted: list[Command]) -> str | None:
        asked = self._asked
        limits = self._limits(summary.workflow)
        names = {"r4_actions", *(limit.name for limit in limits)}
        if not lifted and (missing := asked.budgets.keys() - names):
            raise NoEffect(f"the session has no limit {min(missing)}; its limits are {', '.join(sorted(names))}")
        call = Call(summary.session, summary.workflow, summary.tenant, summary.user)
        for stop in self._view.active_commands.covering(call, asked.at):
            if stop.action is Action.STOP and stop not in lifted:
                problem = f"the session stays stopped, by the {describe(stop)}"
                if lifted or stop.agent:
                    return problem
                raise NoEffect(problem)
        if asked.command and lifted[0].kind in (RuleKind.BUDGET, RuleKind.CAP) and lifted[0].action.halts:
            return f"the limit on {lifted[0].limit_name} still applies: raise it, or release the session"
        for limit in limits:
            if limit.name in asked.budgets and limit.hard is not None and limit.account.startswith("session"):
                bound = limit.hard + summary.ledger.extra(limit.name, asked.at) + asked.budgets[limit.name]
                if (used := summary.ledger.used(limit)) > bound:
                    return f"the session has used {used:,.6g} of the new limit of {bound:,.6g}: it will halt again"
        return None

    def _limits(self, workflow_name: str) -> list[BudgetLimit]:
        workflow = self._policy.rules_for(workflow_name).workflow
        return [
            *workflow_limits(workflow.budgets),
            *(limit for name, agent in workflow.agents.items() for limit in limits_of(agent.budgets, name)),
            *(limit for name, tool in workflow.tools.items() for limit in tool_limits(name, tool)),
        ]


def subject_of(control: ControlService, override: Override, lifted: Sequence[Command] = ()) -> Subject | None:
    view = control.view
    if claim := _claim_of(view, override):
        session = session_of_claim(view, control.policy.compiled, claim).name
        return Subject(session, claim.tool, claim.details or claim.arguments)
    if override.command and not lifted and (stored := view.history.command(override.command)):
        lifted = [stored.command]
    if not lifted:
        return None
    listed = sorted(lifted, key=lambda command: -command.action.severity)[:MAX_LIFTED_LISTED]
    is_of_session = override.command and lifted[0].scope in OF_ONE_SESSION
    return Subject(lifted[0].session or "" if is_of_session else "", lifted=[describe(command) for command in listed])


def describe(command: Command) -> str:
    """Such as `stop of tenant acme (tenant.daily_cost_usd: tenant acme reached 51 today...)`."""
    scope, what = command.scope, str(command.action)
    if command.action is Action.RELEASE:
        raises = ", ".join(f"{name} +{amount:g}" for name, amount in command.raises.items())
        what = f"raise ({raises})" if raises else "reset"
    if scope in (Scope.CALL, Scope.TOOL):
        whom = (
            f"tool {command.tool}" if command.tool else f"risk R{command.risk} and up" if command.risk else "all tools"
        )
    elif scope in OF_ONE_SESSION:
        whom = f"agent {command.agent}" if command.agent else f"session {command.session}"
    else:
        whom = "every agent" if scope is Scope.ALL else f"{scope} {getattr(command, scope)}"
    return f"{what} of {whom} ({command.rule}: {command.reason})"


def _claim_of(view: View, override: Override) -> Claim | None:
    key = f"Approval {override.approval}" if override.approval else f"Write {override.write}"
    record = view.claims.get(key) if override.approval or override.write else None
    return record.claim if isinstance(record, Approval | Write) else None


def _check_liftable(found: list[Command]) -> None:
    if not found:
        raise NotFound("no such command is in force: it has ended, or was lifted already")
    if found[0].action is Action.RELEASE and found[0].rule == Rule.RESET:
        raise Conflict("a reset cannot be taken back")
    if found[0].approval:
        raise Conflict("this action waits for approval: approve or reject it")
