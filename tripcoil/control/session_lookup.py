"""Finds the stored session that an agent or an operator means. detectors/session_key.py has the rule."""

from msgspec import Struct, structs

from tripcoil.control.access import ApiToken, Forbidden
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.session.routing import scope_name
from tripcoil.detectors.session.state import workflow_of
from tripcoil.detectors.session_key import SessionKey, clean_name, conflict, plain_id, suffix
from tripcoil.streams.history import Summary
from tripcoil.streams.view import View


class ResolvedSession(Struct):
    name: str
    summary: Summary | None  # None until one of its steps is judged
    key: SessionKey  # the caller's, with what it left out taken from the session

    def require(self, token: ApiToken) -> "ResolvedSession":
        if not all(token.allows(each.workflow, each.tenant) for each in (self.key, self.summary or self.key)):
            raise Forbidden("the token does not cover this session's workflow or tenant")
        return self


def resolve_session(
    view: View, policy: CompiledPolicy, key: SessionKey, token: ApiToken | None = None
) -> ResolvedSession:
    if token and not key.tenant:
        key = structs.replace(key, tenant=token.sole_tenant())
    name = key.id
    while summary := view.history.summary(name):
        label = conflict(summary.key, key)
        if token and label != "tenant" and not token.allows(summary.workflow, summary.tenant):
            own = name + suffix("tenant", scope_name(token.scope))  # where the token's spans go
            if not (label or view.history.summary(own)):
                break
            name = own
        elif label:
            name += suffix(label, getattr(key, label))
        else:
            break
    if summary:
        workflow = workflow_of(summary.workflow, key.workflow, policy)
        key = SessionKey(key.id, key.tenant or summary.tenant, key.user or summary.user, workflow, summary.service)
    return ResolvedSession(name, summary, key)


def session_name(view: View, given: object) -> str:
    """An operator gives a session's name as it is listed, or an id as the application has it."""
    return (
        given if isinstance(given, str) and given.isprintable() and view.history.summary(given) else clean_name(given)
    )


def claimant_of(view: View, name: str) -> SessionKey:
    """The session with this name, as its claims know it."""
    summary = view.history.summary(name)
    return SessionKey.of(plain_id(name, summary.tenant, view.history.summary), summary) if summary else SessionKey(name)


def session_of_claim(view: View, policy: CompiledPolicy, claim: Claim) -> ResolvedSession:
    return resolve_session(view, policy, SessionKey.of(claim.session, claim))
