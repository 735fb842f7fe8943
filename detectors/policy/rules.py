"""Looks names up in a policy, where any name may be a glob."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import TypeVar

from msgspec import Struct, field, structs

from tripcoil.detectors.kinds import TOOL
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy.budget_limits import BudgetLimit, accounts_of, limits_of, tool_limits, workflow_limits
from tripcoil.detectors.policy.merge import Sections, is_glob, may_overlap, merge
from tripcoil.detectors.policy.schema import DailyCaps, Mode, Policy, Tool, Workflow
from tripcoil.detectors.repeats import CLAIMED_RISK
from tripcoil.detectors.rule_names import Rule, RuleKind
from tripcoil.detectors.step import Step

T = TypeVar("T")
_ANY_TOOL = Tool()
_NAMES_CACHED = 1024


def best_match(by_pattern: Mapping[str, T], name: str) -> T | None:
    """The entry of that very name, else of the longest glob that matches it."""
    if name in by_pattern:
        return by_pattern[name]
    patterns = [pattern for pattern in by_pattern if fnmatchcase(name, pattern)]
    return by_pattern[max(patterns, key=len)] if patterns else None


def matches_any(patterns: Iterable[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class CallRules(Struct, frozen=True):
    """The policy as it applies to one agent's model calls, or to its calls of one tool."""

    limits: list[BudgetLimit]  # every limit: the workflow's, the agent's and the tool's
    accounts: tuple[str, ...]  # those of the ledger that a call is posted to
    tool: Tool = field(default_factory=Tool)
    risk: int = 0
    write_weight: float = 1.0
    allowed: bool = True
    service: str | None = None


class Rules:
    """The policy as it applies to one workflow, from the sections that match it (the broadest first)."""

    def __init__(self, policy: Policy, *sections: Workflow) -> None:
        self.policy = policy
        self.sections = sections
        self.mode_of = lru_cache(_NAMES_CACHED)(self._mode_of)
        self._tools = Sections(*(each.tools for each in sections))
        self._agents = Sections(*(each.agents for each in sections))
        self.workflow = workflow = structs.replace(
            merge([Workflow(), *sections]),
            tools={name: self._tool(name) for name in self._tools.patterns},
            agents={name: self._agents.merged(name) for name in self._agents.patterns},
        )
        self.version = policy.version
        self.loops = merge([policy.loops, *(each.loops for each in sections if each.loops and workflow.loops)])
        self.fallback = workflow.fallback
        self.tool = lru_cache(_NAMES_CACHED)(self._tool)
        self.loops_for = lru_cache(_NAMES_CACHED)(self._loops_for)
        self._for_model = lru_cache(_NAMES_CACHED)(self._model_rules)
        self._for_tool = lru_cache(_NAMES_CACHED)(self._tool_rules)
        self._own_limits = workflow_limits(workflow.budgets, self._replaces_backstop)
        self.timed = [limit for limit in self._own_limits if limit.grows_while_idle]
        self.service_of = lru_cache(_NAMES_CACHED)(self._service_of)

    def _mode_of(self, rule: str) -> Mode:
        """The narrowest section that sets one wins, and within a section `rules` comes before `mode`."""
        for section in reversed(self.sections):
            if mode := best_match(section.rules, rule) or section.mode:
                return mode
        return best_match(self.policy.rules, rule) or self.policy.mode

    def risk_of(self, tool: str, declared: int | None) -> int | None:
        risk = self.tool(tool).risk
        return int(risk[1]) if risk else declared

    def for_call(self, call: Step) -> CallRules:
        if call.kind is TOOL:
            return self._for_tool(call.agent_name, call.name, call.risk)
        return self._for_model(call.agent_name)

    def limits_for(self, call: Step) -> list[BudgetLimit]:
        return self.for_call(call).limits

    @cached_property
    def refused_in_outage(self) -> dict[str, bool]:
        """By name or glob, for clients that go by a tool's own entry, and else by the longest glob that matches.

        Sections merge, so a glob is left out where it could hide a shorter one that still makes the tool a write.
        """

        def is_write(patterns: list[str]) -> bool:
            tool = self._tools.merged_from(patterns) or _ANY_TOOL
            return tool.approval == "required" or int((tool.risk or "R0")[1]) >= CLAIMED_RISK

        tools = self._tools
        writes = {name: is_write(tools.matching(name)) for name in tools.patterns if not is_glob(name)}
        for at, glob in enumerate(tools.globs):
            if is_write([glob]) or not any(
                may_overlap(each, glob) and is_write([each, glob]) for each in tools.globs[:at]
            ):
                writes[glob] = is_write([glob])
        writes = {name: writes[name] for name in tools.patterns if name in writes}  # of two as long, the first wins
        return writes if any(writes.values()) and self.mode_of(Rule.UNREACHABLE) == "enforce" else {}

    def _tool(self, name: str) -> Tool:
        return self._tools.merged(name) or _ANY_TOOL

    def _loops_for(self, tool: str) -> LoopSettings:
        own = self.tool(tool).loops
        return merge([self.loops, own]) if isinstance(own, LoopSettings) else self.loops

    def _model_rules(self, agent: str) -> CallRules:
        own = self._agents.merged(agent)
        limits = self._own_limits + (limits_of(own.budgets, agent) if own else [])
        return CallRules(limits, accounts_of(limits))

    def _tool_rules(self, agent: str, name: str, declared_risk: int | None) -> CallRules:
        workflow, tool, risk = self.workflow, self.tool(name), self.risk_of(name, declared_risk) or 0
        limits = self._for_model(agent).limits + tool_limits(name, tool)
        return CallRules(
            limits,
            accounts_of(limits),
            tool,
            risk,
            workflow.shaping.write_weight,
            allowed=workflow.allowed_tools is None or matches_any(workflow.allowed_tools, name),
            service=self.service_of(name),
        )

    def _replaces_backstop(self, name: str) -> bool:
        """A limit that is only being tried must not lift a backstop that is enforced."""
        return (
            self.mode_of(RuleKind.BUDGET.rule(name)) == "enforce" or self.mode_of(RuleKind.CAP.rule(name)) != "enforce"
        )

    def _service_of(self, tool: str) -> str | None:
        return next((name for name, service in self.policy.services.items() if matches_any(service.tools, tool)), None)


class CompiledPolicy:
    """The policy in force, with cached look-ups. A reload changes it in place, so every user of it sees the change."""

    def __init__(self, policy: Policy | None = None) -> None:
        self.replace(policy or Policy())

    def replace(self, policy: Policy) -> None:
        workflows = Sections(policy.workflows)
        payers = {"tenant": Sections(policy.tenants), "user": Sections(policy.users)}

        @lru_cache(_NAMES_CACHED)
        def rules_of(*patterns: str) -> Rules:
            return Rules(policy, *(policy.workflows[pattern] for pattern in patterns))

        @lru_cache(_NAMES_CACHED)
        def rules_for(workflow: str) -> Rules:
            return rules_of(*workflows.matching(workflow))

        @lru_cache(_NAMES_CACHED)
        def caps_for(payer: str, name: str) -> DailyCaps | None:
            return payers[payer].merged(name)

        self.policy = policy
        self.fleet_rules = rules_of()  # for what spans workflows
        self.rules_for = rules_for
        self.caps_for = caps_for
