"""The commands of one session that are still in force, so that each is said once and lifted when its turn ends."""

from msgspec import Struct

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.issuer import Issuer, moment

MAX_STANDING = 48
SAME_STOP = 30.0


class Notice(Struct, array_like=True, gc=False):
    id: str
    rule: str
    action: Action
    scope: Scope
    target: str
    expires: float
    shadow: bool
    lasting: bool  # outlasts the turn
    is_loop: bool


class Standing(Struct, gc=False):
    notices: list[Notice] = []
    last_stop: tuple[str, float] = ("", 0.0)

    def admit(self, commands: list[Command], now: float) -> list[Command]:
        """Those that say something new. The ladder keeps its own count, so loop commands always do."""
        self.notices = [notice for notice in self.notices if notice.expires > now]
        fresh = []
        for command in commands:
            if command.action is Action.RELEASE:
                if self._lift(command):
                    fresh.append(command)
            elif command.is_loop or command.action is Action.PAUSE or not self._holds(_notice(command)):
                self.notices.append(_notice(command))
                fresh.append(command)
        del self.notices[:-MAX_STANDING]
        return fresh

    def end_turn(self, issuer: Issuer) -> None:
        for notice in self.notices:
            if not notice.lasting:
                issuer.issue(
                    Action.RELEASE, notice.scope, notice.rule, ttl=0, releases=notice.id, reason="a new turn began"
                )

    def is_new_stop(self, command: Command) -> bool:
        """A Guard's core and the server's each draw the same stop, under different ids."""
        if command.action is not Action.STOP or command.shadow:
            return False
        (earlier, then), at = self.last_stop, command.step_time.timestamp()
        self.last_stop = "loop" if command.is_loop else command.rule, at
        return self.last_stop[0] != earlier or abs(at - then) > SAME_STOP

    def obeyed(self, now: float) -> list[Notice]:
        return [notice for notice in self.notices if not notice.shadow and notice.expires > now]

    def _holds(self, new: Notice) -> bool:
        said = (new.rule, new.action, new.target, new.shadow)
        return any((notice.rule, notice.action, notice.target, notice.shadow) == said for notice in self.notices)

    def _lift(self, release: Command) -> bool:
        for notice in self.notices:
            if notice.id == release.releases:
                # A release must be delivered for as long as the command that it lifts would be.
                release.expires_at, release.shadow = moment(notice.expires), notice.shadow
                self.notices.remove(notice)
                return True
        return False


def _notice(command: Command) -> Notice:
    scope = command.scope
    what = command.call if scope is Scope.CALL else command.tool if scope is Scope.TOOL else ""
    lasting = command.outlasts_turn
    expires = command.expires_at.timestamp()
    target = f"{command.agent} {what}"
    return Notice(
        command.id, command.rule, command.action, scope, target, expires, command.shadow, lasting, command.is_loop
    )
