"""Requests for a decision. Each carries the policy values that it needs, so every reader rules alike."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.decisions.erasure import Erasure
from tripcoil.detectors.decisions.overrides import Name as Name
from tripcoil.detectors.decisions.overrides import Outcome as Outcome
from tripcoil.detectors.decisions.overrides import Override as Override
from tripcoil.detectors.units import Duration

# How a claim's arguments were read. Format 1 knew objects only by their text, and did not say.
Identity = Literal["json", "objects", "unreadable", "text"]


class Claim(Struct, tag="claim", kw_only=True):
    """Asks to carry out a write."""

    id: str  # the key, a dot, and something unique to this attempt
    at: float
    key: str  # the idempotency key
    session: str
    workflow: str = ""
    tenant: str = ""
    tool: str
    call: str
    arguments: str = ""  # masked: an excerpt, or in a staged action its `details`
    risk: Annotated[int, Meta(ge=0, le=4)]
    window: float = 0.0  # 0 where repeats are allowed
    max_r4_actions: int = 1
    approval_ttl: Duration | None = None  # None where it needs no approval
    policy: str = ""
    shadow: tuple[str, ...] = ()  # rules that only record
    holder: str = ""  # only in format 1: the tenant that had this session id first
    user: str = ""
    call_id: str = ""  # the model's, if it is unique
    identity: Identity = "text"
    details: str = ""  # every argument in full, for an approver; empty if they cannot be shown
    turn: float = 0.0  # when the turn began
    prompt: int = 0  # a hash of what a person said to begin it
    session_began: float = 0.0  # R4 actions before this were those of an earlier session with the same id
    sends_key: bool = False  # the tool gives the idempotency key to its provider
    service: str = ""  # of the session
    named_workflow: str = ""  # by the caller, where the session's may be another


class Settle(Struct, tag="settle", kw_only=True):
    id: str
    at: float
    claim: str
    outcome: Outcome


class Probe(Struct, tag="probe", kw_only=True):
    """Asks to be the one caller that tries a service whose breaker has cooled."""

    id: str
    at: float
    command: str  # the pause
    lease: float  # after this long without a result, another caller may try


Decision = Claim | Settle | Probe | Override | Erasure


class Ruling(Struct, kw_only=True):
    action: Action | None = None  # None grants the request
    rule: str = ""
    reason: str = ""
    message: str = ""
    commands: list[Command] = []  # for whoever asked to publish
    key: str = ""  # the idempotency key of a write that was granted, which need not be the one asked for
