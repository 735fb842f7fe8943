"""Sends a step on to another session, if it only shares its id with this one. session_key.py has the rule."""

from msgspec import Struct, structs

from tripcoil.detectors.bounded import put
from tripcoil.detectors.policy import matches_any
from tripcoil.detectors.session.state import SessionState
from tripcoil.detectors.session_key import LABELS, Label, conflict, suffix
from tripcoil.detectors.step import Kind, Step, TokenScope

MAX_TRACES = 256
MAX_WORKFLOWS = 32


class Traces(Struct, array_like=True, gc=False):
    """One trace is one piece of work, though some of its spans name nobody, a default or another service."""

    own: str = ""  # the latest that named this session's own tenant and user
    others: dict[str, tuple[Label, str]] = {}  # what set each one apart


def in_scope(scope: TokenScope, workflow: str, tenant: str) -> bool:
    workflows, tenants = scope
    return (not workflows or matches_any(workflows, workflow)) and (not tenants or matches_any(tenants, tenant))


def scope_name(scope: TokenScope) -> str:
    """Stands for a tenant in the name of a session whose id was taken by one that the token does not cover."""
    return ",".join(scope[1] or scope[0])


def reroute(session: SessionState, traces: Traces, step: Step) -> Step | None:
    """The step under its own session's name, or None if that is this session."""
    scope, trace = step.token_scope, step.trace_id or step.guard_trace
    if scope and session.steps and not in_scope(scope, session.workflow, session.tenant):
        owner = step.tenant if conflict(session.key, step) == "tenant" else scope_name(scope)
        return structs.replace(step, session=session.id + suffix("tenant", owner))
    names_owner = session.tenant in ("", step.tenant) and session.user in ("", step.user)
    names_no_other = names_owner or (step.tenant in ("", session.tenant) and step.user in ("", session.user))
    is_usual = names_no_other and step.workflow == session.workflow and not traces.others
    if not (is_usual or step.kind is Kind.MOVED) and (other := _other_owner(session, traces, step, trace)):
        if trace:
            put(traces.others, trace, other, MAX_TRACES)
        if other[0] == "workflow":
            put(session.workflows, other[1], False, MAX_WORKFLOWS)
        return structs.replace(step, session=session.id + suffix(*other))
    if names_owner and trace:
        traces.own = trace
    return None


def _other_owner(session: SessionState, traces: Traces, step: Step, trace: str) -> tuple[Label, str] | None:
    # A Guard sets the turn, and labels every span with the very names that it goes by itself.
    by_trace: tuple[Label, ...] = ("workflow",) if step.turn and (step.tenant or step.user) else LABELS
    if (other := traces.others.get(trace)) and other[0] in by_trace:
        if getattr(step, other[0]) != getattr(session, other[0]):
            return other
        del traces.others[trace]
        if other[0] == "workflow":  # its spans came before those of the service that called it
            put(session.workflows, other[1], True, MAX_WORKFLOWS)
    owner = session.key
    if not trace:
        by_trace = ()
    elif trace != (traces.own or session.latest[0]):
        by_trace = ("workflow",) if trace == session.latest[0] else ()
    if label := conflict(owner, step, ignore=by_trace):
        return label, getattr(step, label)
    is_own_service = step.service == session.service != "" and step.workflow not in ("", session.workflow)
    if is_own_service or conflict(owner, step, ignore=("tenant", "user")):  # kept for requests that name no service
        put(session.workflows, step.workflow, True, MAX_WORKFLOWS)
    return None
