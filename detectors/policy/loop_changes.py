"""Changes to a policy's loop settings: for one tool, for one workflow, or for all."""

import glob
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy.merge import with_explicit
from tripcoil.detectors.policy.rules import CompiledPolicy
from tripcoil.detectors.policy.schema import Policy, Tool, Workflow
from tripcoil.detectors.policy.writing import KeyPath

WATCHED = "loops"  # in place of a setting's name: whether a tool is watched at all


class Setting(NamedTuple):
    name: str
    workflow: str | None = None
    tool: str | None = None  # of that workflow

    def path_in(self, policy: Policy) -> KeyPath:
        path: KeyPath = ()
        if self.workflow is not None:
            path = "workflows", key_for(self.workflow, policy.workflows)
            if self.tool is not None:
                path += "tools", key_for(self.tool, policy.workflows.get(path[1], Workflow()).tools)
        return (*path, "loops") if self.name == WATCHED else (*path, "loops", self.name)

    def value_in(self, policy: Policy) -> float:
        if self.workflow is None:
            settings = policy.loops
        else:
            rules = CompiledPolicy(policy).rules_for(self.workflow)
            if self.name == WATCHED:
                return bool(rules.tool(self.tool).loops)
            settings = rules.loops if self.tool is None else rules.loops_for(self.tool)
        value: float = getattr(settings, self.name)
        return value


Changes = Mapping[Setting, float]


def key_for(name: str, entries: Mapping[str, object]) -> str:
    """A name from a trace must not act as a glob."""
    return name if name in entries else glob.escape(name)


def with_changes(policy: Policy, changes: Changes) -> Policy:
    for setting, value in changes.items():
        if setting.workflow is None:
            policy = structs.replace(policy, loops=structs.replace(policy.loops, **{setting.name: value}))
            continue
        path = setting.path_in(policy)
        workflow = policy.workflows.get(path[1], Workflow())
        if setting.tool is None:
            workflow = structs.replace(workflow, loops=_with(workflow.loops, setting.name, value))
        else:
            tool = workflow.tools.get(path[3], Tool())
            loops = value if setting.name == WATCHED else _with(tool.loops, setting.name, value)
            workflow = structs.replace(workflow, tools={**workflow.tools, path[3]: structs.replace(tool, loops=loops)})
        policy = structs.replace(policy, workflows={**policy.workflows, path[1]: workflow})
    return policy


def _with(own: LoopSettings | bool | None, name: str, value: float) -> LoopSettings:
    return with_explicit(
        structs.replace(own if isinstance(own, LoopSettings) else LoopSettings(), **{name: value}), [name]
    )
