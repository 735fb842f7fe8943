"""One call to a model: checked before it is paid for, and counted after."""

from collections.abc import Iterable
from types import TracebackType
from typing import Self

from msgspec import structs

from tripcoil.charges import charge
from tripcoil.detectors.admit import reserve
from tripcoil.detectors.budgets.reservations import Reservation
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.content import text_content
from tripcoil.detectors.policy import matches_any
from tripcoil.detectors.prices import Model
from tripcoil.detectors.session_key import MAX_NAME
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.usage import Usage, read_usage
from tripcoil.guard import sansio
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.attempt import Attempt
from tripcoil.guard.errors import Stopped
from tripcoil.guard.local_session import dedup_key
from tripcoil.guard.running import running_call

_SPEND = ("tokens", "cost_usd", "model_calls")
_MAX_CAUSES = 4
_NO_TOOLS = "You have no tools now. Give your best answer from what you have found."


class ModelCall(Attempt):
    """A context manager around one request. Send what it says, and `record` what comes back."""

    model: str  # the one to use, which is a cheaper one once the agent is degraded
    advice: str | None = None  # to send after the tool results, as a user message
    last_turn: bool = False  # the agent is stopped: it may answer without tools, and then `Stopped` is raised

    def __init__(
        self,
        caller: AgentContext,
        model: str,
        input_tokens: int,
        output_tokens: int,
        cost_usd: float | None,
        template: str,
        provider: str = "",
        base_url: str = "",
    ) -> None:
        agent = caller.agent
        super().__init__(caller, agent, caller.step(Kind.MODEL, model, agent))
        self.model = self._wanted = model
        self._estimate = _count(input_tokens), _count(output_tokens), _dollars(cost_usd)
        self._step.template = template
        self._provider, self._base_url = provider, base_url
        self._usage, self._served = Usage(), ""
        self._cost_usd: float | None = None
        self._dropped: list[str] = []
        self._stop: Command | None = None
        self._reservation: Reservation | None = None
        self._text: str | None = None
        self._recorded = False

    @property
    def switched(self) -> bool:
        """Whether `model` is another than the one asked for."""
        return self.model != self._wanted

    def offers(self, tool: str) -> bool:
        """Whether the request should include this tool."""
        return not self.last_turn and not matches_any(self._dropped, tool)

    def record(
        self,
        *,
        usage: object = None,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cost_usd: float | None = None,
        text: str | None = None,
        tools: Iterable[str] | None = None,
        response_id: str | None = None,
    ) -> None:
        """`usage` and `model` are the response's own. With no usage, an estimate counts.

        `input_tokens` includes cached ones, and `tools` are those asked for.
        """
        step, self._served = self._step, model[:MAX_NAME] if isinstance(model, str) else self._served
        if usage is not None:
            self._usage = read_usage(usage, self._served or self.model)
        if input_tokens is not None or output_tokens is not None:
            self._usage = Usage(_count(input_tokens), _count(output_tokens), _count(cached_tokens))
        if cost_usd is not None:
            self._cost_usd = _dollars(cost_usd)
        if text:
            step.said = text_content(text, excerpts=self._caller.rules.policy.excerpts)
        step.asked = None if tools is None else tuple(tools)
        step.call_id, self._text, self._recorded = response_id or "", text, True

    def __enter__(self) -> Self:
        return sansio.run(self._enter())

    async def __aenter__(self) -> Self:
        return await sansio.arun(self._enter())

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        step = self._step
        step.end = step.received = self._engine.now()
        step.failed = error is not None and not self._recorded
        self._settle(_described(error) if error is not None and step.failed else None)
        with self._engine.lock:
            self._local.running.release(self._reservation)
            self._engine.record(self._local, self._agent, step)
        if self._stop and (error is None or isinstance(error, Exception)):
            raise self._stopped() from error

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def _settle(self, error: str | None) -> None:
        """With no usage, the caller's estimate counts. With none of that, the policy's, or the last call if higher."""
        step = self._step
        tokens, cost_usd = step.input_tokens + step.output_tokens, step.cost_usd or 0.0  # as expected
        step.name = self._served or self.model
        self._charge(self._usage, error, self._cost_usd)
        if not step.estimated_tokens:
            return
        is_callers = self._estimate != (0, 0, None)
        step.estimated_tokens = tokens if is_callers and tokens else max(tokens, step.estimated_tokens)
        if step.estimated_calls or is_callers:  # a free model stays free
            step.cost_usd = cost_usd if is_callers else max(cost_usd, step.cost_usd or 0.0)

    def _charge(self, usage: Usage, error: str | None = None, cost_usd: float | None = None) -> None:
        model = Model(self._step.name, self._provider, self._base_url, "" if self.switched else self.model)
        charge(self._step, self._caller.rules.policy, model, usage, error, cost_usd)

    def _stopped(self) -> Stopped:
        """The error that is raised after a last turn."""
        stopped = self._stop and self._error(self._stop)
        assert isinstance(stopped, Stopped)
        stopped.answer = self._text or None
        return stopped

    def _enter(self) -> sansio.SansIO[Self]:
        if outer := running_call.get():
            outer.asked_a_model = True
        if halt := (yield from self._admit()):
            raise self._error(halt)
        return self

    def _try(self) -> sansio.SansIO[Command | None]:
        yield from ()
        self._expect()
        with self._engine.lock:
            admission = self._check()
            if admission.commands and (model := self._model_under(admission.commands)) != self.model:
                self.model = model
                self._expect()
                admission = self._check()
            if admission.halt:
                if not self._has_last_turn(admission.commands):
                    return admission.halt
                self._stop, self.last_turn = admission.halt, True
                self._agent.had_last_turn = True
            if admission.commands:
                self._follow(admission.commands)
            self._reserve()
        return None

    def _reserve(self) -> None:
        self._reservation = reserve(self._step, self._local.core.ledger, self._local.running, self._caller.rules)

    def _expect(self) -> None:
        step, ledger = self._step, self._local.core.ledger
        step.name = self.model
        step.input_tokens, step.output_tokens, step.cost_usd = self._estimate
        if not (step.input_tokens or step.output_tokens):
            step.input_tokens = ledger.last_model_call[0]
            step.cost_usd = ledger.last_model_call[1] if step.cost_usd is None else step.cost_usd
        elif step.cost_usd is None:
            self._charge(Usage(step.input_tokens, step.output_tokens))
        self._agent.estimate = structs.replace(step)

    def _model_under(self, commands: list[Command]) -> str:
        rules, actions = self._caller.rules, {command.action for command in commands}
        if "/openai/deployments/" in self._base_url:  # Azure goes by the URL, whatever model the request names
            return self.model
        if Action.STOP in actions and rules.fallback.model:
            return rules.fallback.model
        return rules.workflow.degrade.model or self.model if Action.DEGRADE in actions else self.model

    def _has_last_turn(self, commands: list[Command]) -> bool:
        """A stopped agent gets one last answer, unless an operator or a cap on spend stopped it."""
        fallback = commands[0].fallback or self._caller.rules.fallback.action
        if self._agent.had_last_turn or fallback not in ("best_effort", "simplify"):
            return False
        halts = [command for command in commands if command.action.halts]
        if any(command.scope is not Scope.TURN or command.is_override for command in halts):
            return False
        return commands[0].action is Action.STOP and not any(each.limit_name in _SPEND for each in halts)

    def _follow(self, commands: list[Command]) -> None:
        agent, advice = self._agent, []
        for command in commands[:1] if self.last_turn else commands:
            self._engine.acknowledge(self._local, command, self._issued_here(command))
            if command.action is Action.DEGRADE:
                self._dropped = self._caller.rules.workflow.degrade.drop_tools
            if (key := dedup_key(command)) not in agent.advised and command.message:
                agent.advised.add(key)
                advice.append(command.message)
        if self.last_turn:
            advice = [f"{self._error(commands[0])} {_NO_TOOLS}"]
        self.advice = "\n".join(dict.fromkeys(advice)) or None

    def _pending_advice(self) -> str | None:
        """The advice alone, for a request that is not this process's to make."""
        with self._engine.lock:
            commands = self._engine.covering(self._local, self._agent, self._request, lambda: None, self._engine.now())
            self._follow([each for each in commands if not (each.action.halts or each.shadow)])
        return self.advice

    def _refused_step(self) -> Step:
        # Without the estimate, or the core would hold a limit that this call would have passed against smaller ones.
        return structs.replace(self._step, input_tokens=0, output_tokens=0, cost_usd=0.0, estimated_calls=0)


def _described(error: BaseException) -> str:
    """The types and HTTP statuses of an error and its causes, then its message."""
    causes: list[BaseException] = [error]
    while len(causes) < _MAX_CAUSES and (cause := causes[-1].__cause__):
        causes.append(cause)
    kinds = [f"{type(each).__name__} status {getattr(each, 'status_code', '')}" for each in causes]
    return f"{' '.join(kinds)} error: {error}"


def _count(tokens: int | None) -> int:
    if tokens is not None and not 0 <= tokens < 10**12:
        raise ValueError(f"a count of tokens must not be negative, and {tokens!r} is not one")
    return int(tokens or 0)


def _dollars(cost_usd: float | None) -> float | None:
    if cost_usd is not None and not 0 <= cost_usd < 1e9:  # one NaN would turn every cap off
        raise ValueError(f"cost_usd must be a number that is not negative, not {cost_usd!r}")
    return None if cost_usd is None else float(cost_usd)
