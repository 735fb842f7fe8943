"""Keeps apart those who use one session id, by chance or on purpose, but are not one session."""

from msgspec import structs

from tripcoil.detectors.policy import matches_any
from tripcoil.detectors.session.state import Session
from tripcoil.detectors.step import Fence, Kind, Step


def within(fence: Fence, workflow: str, tenant: str) -> bool:
    workflows, tenants = fence
    return (not workflows or matches_any(workflows, workflow)) and (not tenants or matches_any(tenants, tenant))


def are_strangers(tenant: str, other: str) -> bool:
    """Who names no tenant may belong to any."""
    return bool(tenant and other and tenant != other)


def name_apart(session: str, tenant: str) -> str:
    """The first tenant to use an id holds it. This is the name of another tenant's session of that id."""
    return f"{session}~{tenant}"


def name_for(session: str, tenant: str, holder: str) -> str:
    """Of the tenant's session of this id, which `holder` had first."""
    return name_apart(session, tenant) if are_strangers(tenant, holder) else session


def given_id(name: str, tenant: str) -> str:
    """The id that the application gave to the tenant's session of this name."""
    return name.removesuffix(f"~{tenant}") if tenant else name


def set_apart(session: Session, step: Step) -> Step | None:
    """The step under another name, if it is another tenant's or its sender's token does not cover the session."""
    fence = step.fence
    if fence is None and step.tenant == session.tenant:
        return None
    stranger = are_strangers(step.tenant, session.tenant)
    if fence and session.steps and not within(fence, session.workflow, session.tenant):
        owner = step.tenant if stranger else ",".join(fence[1] or fence[0])
    elif not stranger or step.kind is Kind.MOVED:
        return None
    elif step.trace_id and step.trace_id == session.latest[0]:
        return None  # one trace is one piece of work, though some of its spans carry only a default tenant
    else:
        owner = step.tenant
    return structs.replace(step, session=name_apart(session.id, owner))
