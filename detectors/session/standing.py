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
    by_guard: bool = False  # a Guard drew it before the server did
    twin: str = ""  # the id under which the other of the two drew it


class Standing(Struct, gc=False):
    notices: list[Notice] = []
    last_stop: tuple[str, float] = ("", 0.0)

    def admit(self, commands: list[Command], now: float, by_guard: bool = False) -> list[Command]:
        """Those that say something new. The ladder keeps its own count, so a loop command does unless it is a twin."""
        self.notices = [notice for notice in self.notices if notice.expires > now]
        fresh = []
        for command in commands:
            if command.action is Action.RELEASE:
                if self._lift(command, by_guard):
                    fresh.append(command)
            elif earlier := self._twin_of(notice := _notice(command, by_guard)):
                earlier.twin = command.id
            elif command.is_loop or command.action is Action.PAUSE or not self._holds(notice):
                self.notices.append(notice)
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
        """Each check of a stopped agent may foresee the stop again, under another id."""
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

    def _twin_of(self, new: Notice) -> Notice | None:
        """A Guard and the server judge the same calls. Their ids differ only where a span overtook the Guard's step."""
        others = [
            notice
            for notice in self.notices
            if notice.by_guard != new.by_guard
            and not notice.twin
            and (notice.action, notice.shadow) == (new.action, new.shadow)
            and (notice.rule == new.rule or (notice.is_loop and new.is_loop))
        ]
        return max(others, key=lambda notice: (notice.id == new.id, notice.target == new.target), default=None)

    def _lift(self, release: Command, by_guard: bool) -> bool:
        for notice in self.notices:
            if release.releases in (notice.id, notice.twin):
                if by_guard and notice.lasting and (notice.twin or not notice.by_guard):
                    return False  # an agent cannot lift what the server holds against its whole session
                # A release must be delivered for as long as the command that it lifts would be.
                release.releases, release.expires_at, release.shadow = notice.id, moment(notice.expires), notice.shadow
                self.notices.remove(notice)
                return True
        return False


def _notice(command: Command, by_guard: bool) -> Notice:
    scope = command.scope
    what = command.call if scope is Scope.CALL else command.tool if scope is Scope.TOOL else ""
    said = command.id, command.rule, command.action, scope, f"{command.agent} {what}"
    return Notice(
        *said, command.expires_at.timestamp(), command.shadow, command.outlasts_turn, command.is_loop, by_guard
    )
