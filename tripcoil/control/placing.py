"""Which session an agent's request is about, and whether its token covers that."""

from msgspec import Struct

from tripcoil.control.access import Forbidden, Grant
from tripcoil.control.service import ControlService
from tripcoil.detectors.session.fences import are_strangers, name_apart
from tripcoil.detectors.session.state import workflow_of
from tripcoil.streams.history import Summary


class Place(Struct):
    session: str  # as the server names it
    summary: Summary | None  # None until one of its steps is judged
    workflow: str
    tenant: str
    holder: str  # the tenant that had the id first

    def require(self, grant: Grant) -> "Place":
        known = self.summary
        if not grant.allows(self.workflow, self.tenant) or (known and not grant.allows(known.workflow, known.tenant)):
            raise Forbidden("the token does not cover this session's workflow or tenant")
        return self


def place(control: ControlService, grant: Grant, session: str, workflow: str = "", tenant: str = "") -> Place:
    summary, tenant = control.view.archive.summary(session), tenant or grant.sole_tenant()
    holder = (summary and summary.tenant) or tenant
    if are_strangers(tenant, holder):
        session = name_apart(session, tenant)
        summary = control.view.archive.summary(session)
    if summary:
        workflow = workflow_of(summary.workflow, workflow, control.policy.book)
    return Place(session, summary, workflow, tenant or holder, holder)
