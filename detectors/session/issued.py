"""The commands of one session that are still in force, so that each is issued once and lifted when its turn ends."""

from msgspec import Struct, field

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import CommandBuilder, as_datetime

MAX_ACTIVE = 48


class IssuedCommand(Struct, array_like=True, gc=False):
    id: str
    rule: str
    action: Action
    scope: Scope
    target: str
    expires: float
    shadow: bool
    lasting: bool  # outlasts the turn
    is_loop: bool
    by_guard: bool = False  # a Guard or a check triggered it before the server did
    copy_id: str = ""  # its other id, if both the server and a Guard or a check issued it


class IssuedCommands(Struct, gc=False):
    active: list[IssuedCommand] = field(default_factory=list, name="notices")
    last_stop: tuple[str, float] = ("", 0.0)  # unused; stored states have it

    def add_new(self, commands: list[Command], now: float, by_guard: bool = False) -> list[Command]:
        """Those not already in force. Detectors keep their own count, so a loop command is new unless it is a copy."""
        self.active = [each for each in self.active if each.expires > now]
        fresh = []
        for command in commands:
            if command.action is Action.RELEASE:
                if self._lift(command, by_guard):
                    fresh.append(command)
            elif earlier := self._copy_of(new := _entry(command, by_guard)):
                earlier.copy_id = command.id
            elif command.is_loop or command.action is Action.PAUSE or not self._holds(new):
                self.active.append(new)
                fresh.append(command)
        del self.active[:-MAX_ACTIVE]
        return fresh

    def end_turn(self, builder: CommandBuilder) -> None:
        for each in self.active:
            if not each.lasting:
                builder.issue(Action.RELEASE, each.scope, each.rule, ttl=0, releases=each.id, reason="a new turn began")

    def enforced(self, now: float) -> list[IssuedCommand]:
        return [each for each in self.active if not each.shadow and each.expires > now]

    def _holds(self, new: IssuedCommand) -> bool:
        said = (new.rule, new.action, new.target, new.shadow)
        return any((each.rule, each.action, each.target, each.shadow) == said for each in self.active)

    def _copy_of(self, new: IssuedCommand) -> IssuedCommand | None:
        """A Guard and the server judge the same calls. Their ids differ only where a span overtook the Guard's step."""
        others = [
            each
            for each in self.active
            if each.by_guard != new.by_guard
            and not each.copy_id
            and (each.action, each.shadow) == (new.action, new.shadow)
            and (each.rule == new.rule or (each.is_loop and new.is_loop))
        ]
        return max(others, key=lambda each: (each.id == new.id, each.target == new.target), default=None)

    def _lift(self, release: Command, by_guard: bool) -> bool:
        for each in self.active:
            if release.releases in (each.id, each.copy_id):
                if by_guard and each.lasting and (each.copy_id or not each.by_guard):
                    return False  # an agent cannot lift what the server holds against its whole session
                # A release must be delivered for as long as the command that it lifts would be.
                release.releases, release.expires_at, release.shadow = each.id, as_datetime(each.expires), each.shadow
                self.active.remove(each)
                return True
        return False


def _entry(command: Command, by_guard: bool) -> IssuedCommand:
    scope = command.scope
    what = command.call if scope is Scope.CALL else command.tool if scope is Scope.TOOL else ""
    said = command.id, command.rule, command.action, scope, f"{command.agent} {what}"
    return IssuedCommand(
        *said, command.expires_at.timestamp(), command.shadow, command.outlasts_turn, command.is_loop, by_guard
    )
