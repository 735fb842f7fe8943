"""What the claim state machine stores. A row's key is its class name, a space, and the name given here."""

from typing import Literal, Protocol

from msgspec import Struct

from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions.records import Claim, Outcome

SETTLE_WITHIN = 300.0  # a write that is not settled by then has an unknown outcome


class Write(Struct, tag="write"):
    """A claimed write, stored under its idempotency key."""

    claim: Claim
    state: Literal["claimed"] | Outcome
    at: float
    keep_until: float
    previous: str = ""  # the key of the write that the same tool made before it
    refused_in: float = 0.0  # the latest turn in which a repeat of it was refused
    unknown_since: float = 0.0  # set on a retry of an attempt that may have taken effect
    erased: bool = False  # its claim has lost its arguments, and its names are pseudonyms

    def state_at(self, now: float) -> str:
        return "unknown" if self.state == "claimed" and now > self.at + SETTLE_WITHIN else self.state


class Approval(Struct, tag="approval"):
    """A staged action, stored under its id."""

    id: str
    claim: Claim
    state: Literal["staged", "approved", "rejected", "used"]
    until: float
    pause: Command
    keep_until: float
    reason: str = ""  # that the person gave


class Tally(Struct, tag="tally"):
    """A session's count of R4 actions, named by the session. Under the names below it only points to its `holder`.

    id SESSION, user SESSION  the first tenant and the first user to make a claim there
    workflow SESSION          likewise the first workflow, after its service and a new line
    apart SESSION WORKFLOW    the workflow under whose name another application's claims are kept
    claim ID                  the key under which that claim was granted
    again KEY                 the latest key of a write that was made again on purpose
    latest SESSION TOOL       the key of that tool's latest write
    raise ID                  the session whose R4 limit that override raised
    probe COMMAND             the caller that may probe the service until `until`
    """

    keep_until: float
    used: int = 0
    holder: str = ""
    extra: float = 0.0
    until: float = 0.0
    raises: dict[str, tuple[float, float]] = {}  # by override: how many more actions it allows, and until when
    counts_from: float = 0.0  # when the first action in `used` was claimed

    def __post_init__(self) -> None:
        if self.extra:  # format 1 may hold one raise in these three fields
            self.raises, self.extra = {self.holder: (self.extra, self.until)}, 0.0


Row = Write | Approval | Tally


class ClaimStore(Protocol):
    """A dict will do. A row may be dropped after its `keep_until`."""

    def get(self, key: str, /) -> Row | None: ...

    def __setitem__(self, key: str, row: Row, /) -> None: ...
