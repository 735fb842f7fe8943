"""What a session's halts saved, as a cautious estimate, and what it really spent after a halt that it ignored."""

from msgspec import Struct

from tripcoil.detectors.active_commands import Call, covers, covers_agent
from tripcoil.detectors.command import OF_THE_FLEET, Action, Command, without_origin
from tripcoil.detectors.kinds import MODEL, TOOL
from tripcoil.detectors.rule_names import SESSION_LIMITS
from tripcoil.detectors.session.judge import Judgement

MOST_CALLS = 20
METHOD = (
    "A halted run is taken to have gone on for as long again as it had since its last progress, but for at most "
    f"{MOST_CALLS} calls, and a stopped one for at least one model call. "
    "A halt that was ignored or lifted saved nothing."
)
CALLS_IN_FLIGHT = 2  # an obedient agent may still report the call under way, and its last message


class Savings(Struct, array_like=True, gc=False):
    idle_usd: float = 0.0  # since the last progress
    idle_calls: int = 0
    latest_usd: float = 0.0  # of the latest model call
    halt: Command | None = None  # the one that is being followed
    estimate: float = 0.0
    spent: float = 0.0  # since the halt
    ran: int = 0  # calls since then that it forbids
    earlier: tuple[float, float] = (0.0, 0.0)  # the `totals` of the halts before it

    @property
    def totals(self) -> tuple[float, float]:
        """The dollars saved, and those spent after a halt that was ignored."""
        saved, ignored = self.earlier
        if self.ran > CALLS_IN_FLIGHT:
            return saved, ignored + self.spent
        return saved + max(self.estimate - self.spent, 0.0), ignored

    def after_step(self, judgement: Judgement) -> None:
        step, observation = judgement.step, judgement.observation
        if observation.new_turn:
            self.idle_usd, self.idle_calls = 0.0, 0
            if self.halt and not self.halt.outlasts_turn:
                self._settle()
        if step.kind <= TOOL and not step.refused:
            if self.halt:
                self._follow(self.halt, judgement)
            if step.kind is MODEL and not step.usage_only:
                self.latest_usd = judgement.cost_usd
            self.idle_usd += judgement.cost_usd
            self.idle_calls += 1
            if observation.progress and step.kind is TOOL:
                self.idle_usd, self.idle_calls = 0.0, 0

    def after_command(self, command: Command) -> None:
        if command.shadow:
            return
        is_stop = command.action is Action.STOP
        command = without_origin(command) if command.scope in OF_THE_FLEET else command  # that one may be erased
        if self.halt and command.releases == self.halt.id:
            self.estimate = 0.0 if command.is_override else self.estimate
            self._settle()
        elif is_stop or (command.is_loop and command.action is Action.BLOCK):
            if self.ran > CALLS_IN_FLIGHT or (self.halt and self.halt.action is Action.STOP):
                self.halt = command if is_stop and self.ran > CALLS_IN_FLIGHT else self.halt
                return
            self.halt, self.spent, self.ran = command, 0.0, 0  # a stop replaces the block that led up to it
            if command.is_loop or command.kind in SESSION_LIMITS:
                again = self.idle_usd * MOST_CALLS / max(self.idle_calls, MOST_CALLS)
                self.estimate = max(again, self.latest_usd * is_stop)

    def _follow(self, halt: Command, judgement: Judgement) -> None:
        step, call = judgement.step, Call.of(judgement.step)
        has_recovered = halt.action is Action.BLOCK and judgement.observation.progress and step.kind is TOOL
        if step.received >= halt.expires_at.timestamp() or has_recovered:
            self._settle()
        elif step.start >= halt.step_time.timestamp() - 1e-6 and covers_agent(halt.agent, call.agent):
            self.spent += judgement.cost_usd
            self.ran += not step.usage_only and covers(halt, call)

    def _settle(self) -> None:
        self.earlier, self.halt = self.totals, None
        self.estimate, self.spent, self.ran = 0.0, 0.0, 0
