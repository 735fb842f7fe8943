"""Changes that tuning makes to a policy. Each returns a new one."""

import glob

from msgspec import structs

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import Policy, Rulebook
from tripcoil.detectors.policy.merge import defaults_of, keys_set, with_explicit
from tripcoil.detectors.policy.schema import Limit, TimeLimit, Workflow
from tripcoil.detectors.policy.writing import KeyPath
from tripcoil.tuning.budgets import Proposal


def with_loops(policy: Policy, workflow: str | None, settings: LoopSettings) -> Policy:
    if workflow is None:
        return structs.replace(policy, loops=settings)
    entry, before = _entry(policy, workflow), Rulebook(policy).rules_for(workflow).loops
    own = keys_set(entry.loops) if entry.loops else {}
    own |= {
        key: getattr(settings, key)
        for key in defaults_of(LoopSettings)
        if getattr(settings, key) != getattr(before, key)
    }
    return _with_entry(policy, workflow, structs.replace(entry, loops=with_explicit(LoopSettings(**own), own)))


def with_budget(policy: Policy, proposal: Proposal) -> Policy:
    """The new limit is in shadow."""
    entry = _entry(policy, proposal.workflow)
    limit = (TimeLimit if proposal.name == "wall_clock" else Limit)(soft=proposal.soft, hard=proposal.hard)
    budgets = structs.replace(entry.budgets, **{proposal.name: limit})
    entry = structs.replace(entry, budgets=budgets, rules={**entry.rules, f"budget.{proposal.name}": "shadow"})
    return _with_entry(policy, proposal.workflow, entry)


def with_next_version(policy: Policy) -> Policy:
    """Commands carry the version, so that people can tell which policy drew them."""
    stem, _, count = policy.version.partition("-tuned-")
    return structs.replace(policy, version=f"{stem}-tuned-{int(count) + 1 if count.isdecimal() else 1}")


def path_of_loops(policy: Policy, workflow: str | None) -> KeyPath:
    return ("loops",) if workflow is None else ("workflows", _key(policy, workflow), "loops")


def path_of_budget(policy: Policy, proposal: Proposal) -> KeyPath:
    return "workflows", _key(policy, proposal.workflow), "budgets", proposal.name


def _key(policy: Policy, workflow: str) -> str:
    """A name from a trace must not act as a glob."""
    return workflow if workflow in policy.workflows else glob.escape(workflow)


def _entry(policy: Policy, workflow: str) -> Workflow:
    return policy.workflows.get(_key(policy, workflow), Workflow())


def _with_entry(policy: Policy, workflow: str, entry: Workflow) -> Policy:
    return structs.replace(policy, workflows={**policy.workflows, _key(policy, workflow): entry})
