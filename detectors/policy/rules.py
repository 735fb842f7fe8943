"""Looks names up in a policy, where any name may be a glob."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TypeVar

from tripcoil.detectors.policy.gauges import Gauge, agent_gauges, tool_gauges, workflow_gauges
from tripcoil.detectors.policy.schema import Mode, Policy, Tool, Workflow
from tripcoil.detectors.step import Kind, Step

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


class Rules:
    """The policy as it applies to one workflow."""

    def __init__(self, policy: Policy, workflow: Workflow) -> None:
        self.policy = policy
        self.workflow = workflow
        self.version = policy.version
        self.loops = workflow.loops or policy.loops
        self.fallback = workflow.fallback
        self.tool = lru_cache(_NAMES_CACHED)(self._tool)
        self._cached_gauges = lru_cache(_NAMES_CACHED)(self._gauges)
        self._own_gauges = workflow_gauges(workflow.budgets, self._replaces_backstop)
        self.timed = [gauge for gauge in self._own_gauges if gauge.runs_in_silence]
        self.service_of = lru_cache(_NAMES_CACHED)(self._service_of)

    def mode_of(self, rule: str) -> Mode:
        """The most specific setting wins: the workflow's rule, the workflow, the rule, the policy."""
        policy, workflow = self.policy, self.workflow
        return best_match(workflow.rules, rule) or workflow.mode or best_match(policy.rules, rule) or policy.mode

    def risk_of(self, tool: str, declared: int | None) -> int | None:
        risk = self.tool(tool).risk
        return int(risk[1]) if risk else declared

    def gauges_for(self, call: Step) -> list[Gauge]:
        """Every limit on a model or tool call: its workflow's, its agent's and its tool's."""
        return self._cached_gauges(call.agent_name, call.name if call.kind is Kind.TOOL else None)

    def _tool(self, name: str) -> Tool:
        return best_match(self.workflow.tools, name) or _ANY_TOOL

    def _gauges(self, agent: str, tool: str | None) -> list[Gauge]:
        gauges = [*self._own_gauges]
        if own := best_match(self.workflow.agents, agent):
            gauges += agent_gauges(agent, own.budgets)
        return gauges if tool is None else gauges + tool_gauges(tool, self.tool(tool))

    def _replaces_backstop(self, name: str) -> bool:
        """A limit that is only being tried must not lift a backstop that is enforced."""
        return self.mode_of(f"budget.{name}") == "enforce" or self.mode_of(f"cap.{name}") != "enforce"

    def _service_of(self, tool: str) -> str | None:
        return next((name for name, service in self.policy.services.items() if matches_any(service.tools, tool)), None)


class Rulebook:
    """The policy in force. Holders keep the book, so that a reload reaches them all."""

    def __init__(self, policy: Policy | None = None) -> None:
        self.replace(policy or Policy())

    def replace(self, policy: Policy) -> None:
        by_pattern = {pattern: Rules(policy, workflow) for pattern, workflow in policy.workflows.items()}
        default = Rules(policy, Workflow())

        @lru_cache(_NAMES_CACHED)
        def rules_for(workflow: str) -> Rules:
            return best_match(by_pattern, workflow) or default

        self.policy = policy
        self.fleet_rules = default  # for what spans workflows
        self.rules_for = rules_for
