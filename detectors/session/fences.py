"""Keeps apart those who use one session id, by chance or on purpose, but are not one session."""

from msgspec import structs

from tripcoil.detectors.policy import matches_any
from tripcoil.detectors.session.state import Session
from tripcoil.detectors.step import Fence, Kind, Step


def within(fence: Fence, workflow: str, tenant: str) -> bool:
    workflows, tenants = fence
    return (not workflows or matches_any(workflows, workflow)) and (not tenants or matches_any(tenants, tenant))


def set_apart(session: Session, step: Step) -> Step | None:
    """The step under another id, if it names another tenant or its sender's token does not cover the session."""
    if step.fence and session.steps and not within(step.fence, session.workflow, session.tenant):
        owner = ",".join(step.fence[1] or step.fence[0])
    elif step.tenant != session.tenant and step.tenant and session.tenant and step.kind is not Kind.MOVED:
        if step.trace_id and step.trace_id == session.latest[0]:
            return None  # one trace is one piece of work, though some of its spans carry only a default tenant
        owner = step.tenant
    else:
        return None
    return structs.replace(step, session=f"{session.id}~{owner}")
