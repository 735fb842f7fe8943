"""The erasure of a user, a session or a tenant: what is theirs, and what is left of a record that others still need."""

import hashlib
import re
from typing import Literal

from msgspec import Struct, structs

from tripcoil.detectors.command import OF_THE_FLEET, Command, Scope, without_origin
from tripcoil.detectors.decisions.overrides import Override, Subject
from tripcoil.detectors.session_key import SessionKey, conflict

ERASED = "(erased)"
EVERY_KEY = "\0"  # as a record's key: it is for every key, on every partition
ErasureTarget = Literal["user", "session", "tenant"]


class Erasure(Struct, tag="erasure", kw_only=True):
    """It is a decision, a record of each stage and an entry of history. Applying it again changes nothing."""

    id: str
    at: float
    author: str
    reason: str
    target: ErasureTarget
    count: int = 0  # of sessions; a large erasure comes in several parts with one id
    tenant: str = ""
    users: set[str] = set()  # with a tenant, those who are known under no other
    sessions: dict[str, SessionKey] = {}  # by name, with the key by which claims know each
    key: str = EVERY_KEY  # or the one session whose state a stage has just dropped

    def owns(self, session: str | None, tenant: str | None = None, user: str | None = None) -> bool:
        return session in self.sessions or user in self.users or tenant == self.tenant != ""

    def owns_caller(self, caller: SessionKey) -> bool:
        """For a record that has the application's id, which others may use too."""
        owners = (self.sessions.get(name) for name in caller.names())
        return self.owns(None, caller.tenant, caller.user) or any(own and not conflict(own, caller) for own in owners)

    def payers(self, tenant: str, user: str) -> tuple[str, str]:
        """The names under which their spend stays in the totals."""
        whole_tenant = self.owns(None, tenant)
        return ERASED if whole_tenant else tenant, ERASED if user and self.owns(None, tenant, user) else user

    def redact_command(self, command: Command) -> Command | None:
        """None if it is theirs. One that they only triggered, such as a service's pause, holds for others."""
        if not self.owns(command.session, command.session_tenant or command.tenant, command.user):
            return command
        if command.scope not in OF_THE_FLEET:
            return None
        left = without_origin(command)
        return left if left.scope is Scope.SERVICE or not self.owns(None, left.tenant, left.user) else None

    def redact_override(self, made: Override) -> Override:
        """Who did what and when stays in the audit log. On whom, and the words about them, do not."""
        subject, claimant = made.subject or Subject(), made.claimant or SessionKey("")
        named = (made.session, made.tenant, made.user), (subject.session, claimant.tenant, claimant.user)
        if any(self.owns(*names) for names in named):
            targets = {name: ERASED for name in ("session", "tenant", "user") if getattr(made, name)}
            left = made.subject and Subject(subject.session and ERASED, subject.tool)
            return structs.replace(made, reason=ERASED, code=None, subject=left, claimant=None, **targets)
        left = made.subject and structs.replace(subject, lifted=[self.redact_text(each) for each in subject.lifted])
        return structs.replace(made, reason=self.redact_text(made.reason), subject=left)

    def redact_text(self, text: str) -> str:
        found = [name for name in (self.tenant, *self.users, *self.sessions) if name and name in text]
        names = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
        return re.sub(rf"(?<![^\W_])(?:{names})(?![^\W_])", ERASED, text) if found else text

    def for_audit(self) -> "Erasure":
        return structs.replace(self, reason=self.redact_text(self.reason), tenant="", users=set(), sessions={})


def pseudonym(name: str) -> str:
    """Stands for a name in the rows that keep a write from running twice. A pseudonym stays as it is."""
    if not name or re.fullmatch("#[0-9a-f]{32}", name):
        return name
    return f"#{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}"
