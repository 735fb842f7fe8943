"""What tripcoil tells an agent. The same JSON is on the control topic, in the API and in replay."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from tripcoil.detectors.session_key import SessionKey

# Starts every message for a model, so that a refusal or a nudge is known when a framework exports it again.
MARKER = "[tripcoil]"


class Action(StrEnum):
    RELEASE = "release"
    NUDGE = "nudge"
    DEGRADE = "degrade"
    BLOCK = "block"
    PAUSE = "pause"
    STOP = "stop"

    @property
    def rung(self) -> int:
        return _RUNGS[self]

    @property
    def halts(self) -> bool:
        return _RUNGS[self] >= _RUNGS[Action.BLOCK]


_RUNGS = {action: rung for rung, action in enumerate(Action)}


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
OF_THE_FLEET = (Scope.SERVICE, Scope.TENANT, Scope.USER)  # one session drew these, but they hold for many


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
    call_id: str | None = None  # of the step that drew it, which tells siblings of one name apart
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

    @property
    def is_loop(self) -> bool:
        """Loop commands lapse with progress; limits and an operator's word do not."""
        return "." not in self.rule

    @property
    def is_override(self) -> bool:
        return self.rule.startswith("override.")

    @property
    def approval(self) -> str | None:
        """The id of the staged action that this pause holds back."""
        return self.evidence.get("approval")

    @property
    def outlasts_turn(self) -> bool:
        return (
            self.scope not in (Scope.CALL, Scope.TOOL, Scope.TURN)
            or (self.evidence.get("per") == "session" and self.scope is not Scope.TURN)
            or self.service is not None
            or self.is_override
        )
