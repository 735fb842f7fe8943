"""What tripcoil tells an agent. The same JSON is on the control topic, in the API and in replay."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, TypeVar

from msgspec import UNSET, Struct, UnsetType, structs

from tripcoil.detectors.rule_names import RuleKind, split_rule
from tripcoil.detectors.session_key import SessionKey

# Starts every message for a model, so that a refusal or a nudge is known when a framework exports it again.
MARKER = "[tripcoil]"
SESSION_TENANT = "session_tenant"
LOCAL = "local"

T = TypeVar("T")


class Action(StrEnum):
    RELEASE = "release"
    NUDGE = "nudge"
    DEGRADE = "degrade"
    BLOCK = "block"
    PAUSE = "pause"
    STOP = "stop"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def halts(self) -> bool:
        return _SEVERITY[self] >= _SEVERITY[Action.BLOCK]


_SEVERITY = {action: severity for severity, action in enumerate(Action)}


class Scope(StrEnum):
    CALL = "call"
    TOOL = "tool"
    TURN = "turn"
    SESSION = "session"
    WORKFLOW = "workflow"
    TENANT = "tenant"
    USER = "user"
    SERVICE = "service"
    ALL = "all"


OF_ONE_SESSION = (Scope.CALL, Scope.TOOL, Scope.TURN, Scope.SESSION)
OF_THE_FLEET = (Scope.SERVICE, Scope.TENANT, Scope.USER)  # one session triggered these, but they hold for many


class _Evidence(Generic[T]):
    """Reads one key of a command's evidence as a typed attribute."""

    def __init__(self, key: str, default: T) -> None:
        self._key, self._default = key, default

    def __get__(self, command: "Command | None", owner: type) -> T:
        return self._default if command is None else command.evidence.get(self._key, self._default)


class Command(Struct, kw_only=True):
    v: int = 1
    id: str  # the same when the same steps are processed again
    action: Action
    scope: Scope
    rule: str
    shadow: bool = False  # recorded only: nobody obeys it
    policy: str = ""
    session: str | None = None
    workflow: str | None = None
    tenant: str | None = None
    user: str | None = None
    service: str | None = None
    agent: str | None = None  # its name; None means every agent of the session
    tool: str | None = None  # with scope `tool`, None means every tool
    risk: int | None = None  # with scope `tool`: only tools of this class or above
    call: str | None = None
    call_id: str | None = None  # of the step that triggered it, which tells siblings of one name apart
    trace_id: str | None = None
    span_id: str | None = None
    step_time: datetime
    expires_at: datetime
    releases: str | None = None
    fallback: str | None = None  # on a stop: how the workflow ends
    reason: str  # for people
    message: str = ""  # for the model; never quotes tool output
    evidence: dict[str, Any] = {}
    owner: SessionKey | UnsetType = UNSET  # of its session, where the fields above do not rule out others with that id

    # The evidence that code reads. The rest is for people.
    approval = _Evidence[str | None]("approval", None)  # the id of the staged action that this pause holds back
    raises = _Evidence[dict[str, float]]("budgets", {})  # what an operator added to each limit
    used = _Evidence[float | None]("used", None)  # the total that passed a limit
    per = _Evidence[str | None]("per", None)  # what that limit counts over: a step, a turn or a session
    probe_at = _Evidence[float | None]("probe_at", None)  # when a paused service may be tried again
    cooldown = _Evidence("cooldown", 0.0)
    service_tools = _Evidence[list[str]]("tools", [])  # globs
    subject = _Evidence[str | None]("subject", None)  # the call's signature without arguments that are only comments
    session_tenant = _Evidence[str | None](SESSION_TENANT, None)  # where `tenant` is a glob
    is_local = _Evidence(LOCAL, False)  # a Guard triggered it for a service or a payer, from its own calls alone
    is_retry = _Evidence("retry", False)  # the refused write only retries an earlier one
    write_state = _Evidence[str | None]("state", None)  # of that earlier write
    write_risk = _Evidence[int | None]("risk", None)
    similarity = _Evidence[float | None]("similarity", None)
    last_error = _Evidence("last_error", "")

    @property
    def kind(self) -> RuleKind:
        return split_rule(self.rule)[0]

    @property
    def limit_name(self) -> str:
        """Such as `steps`, for both `budget.steps` and `cap.steps`."""
        return "" if self.is_loop or self.is_override else split_rule(self.rule)[1]

    @property
    def override_kind(self) -> str:
        return split_rule(self.rule)[1] if self.is_override else ""

    @property
    def is_loop(self) -> bool:
        """Loop commands lapse with progress; limits and an operator's word do not."""
        return self.kind is RuleKind.LOOP

    @property
    def is_override(self) -> bool:
        return self.kind is RuleKind.OVERRIDE

    @property
    def outlasts_turn(self) -> bool:
        return (
            self.scope not in (Scope.CALL, Scope.TOOL, Scope.TURN)
            or (self.per == "session" and self.scope is not Scope.TURN)
            or self.service is not None
            or self.is_override
        )


def without_origin(command: Command) -> Command:
    """A command for a service, a tenant or a user, with nothing of the session that triggered it."""
    hidden = dict.fromkeys(["session", "workflow", "tenant", "user", "call", "call_id", "trace_id", "span_id"])
    hidden.pop(command.scope, None)
    return structs.replace(command, evidence={**command.evidence, "last_error": None}, **hidden)
