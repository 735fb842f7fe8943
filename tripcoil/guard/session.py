"""One turn of a session, as the application holds it."""

import inspect
import sys
from typing import Self

from tripcoil.guard import context, patching, sansio, tracing
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.tools import Effect


class Session:
    """A context manager, sync or async. Another thread may enter it too, and is then in the same turn."""

    def __init__(self, caller: AgentContext, agent: str = "", prompt: str | None = None) -> None:
        self._caller, self._agent, self._prompt = caller, agent, prompt
        self._is_turn = caller.sub_agent is None

    @property
    def id(self) -> str:
        return self._caller.local.core.id

    @property
    def effects(self) -> list[Effect]:
        """The session's writes that this process ran, oldest first."""
        with self._caller.engine.lock:
            return sorted(self._caller.local.effects.values(), key=lambda effect: effect.at)

    def model_call(
        self,
        model: str,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost_usd: float | None = None,
        template: str = "",
        provider: str = "",
        base_url: str = "",
    ) -> ModelCall:
        """The tokens or the cost are an estimate. With none, the call is expected to cost what the last one did.

        `provider` and `base_url` say who serves the model, where its name does not: "ollama" makes it free.
        """
        caller = self._caller
        if self._is_turn and (inner := context.current_caller(caller.engine)) and inner.local is caller.local:
            caller = inner  # inside `with session.agent(...)`, the call is that agent's
        return ModelCall(caller, model, input_tokens, output_tokens, cost_usd, template, provider, base_url)

    def agent(self, name: str) -> "Session":
        """A sub-agent. Its loops are its own, and it spends from the session's budgets."""
        caller, around = self._caller, context.current_caller(self._caller.engine)
        depth = max(caller.depth, around.depth if around and around.local is caller.local else 0)
        return Session(caller.for_agent(name, depth + 1))

    def compensate(self) -> list[Effect]:
        """Runs the `compensate` hook of each committed effect, latest first. Returns the effects that remain."""
        for effect in self._undoable():
            if effect._undo and inspect.iscoroutine(undoing := effect._undo(effect)):
                undoing.close()
                raise TypeError(f"the compensate hook of {effect.tool} is async: use `await session.acompensate()`")
            sansio.run(self._undone(effect))
        return [effect for effect in self.effects if effect.state != "compensated"]

    async def acompensate(self) -> list[Effect]:
        for effect in self._undoable():
            if effect._undo and inspect.isawaitable(undoing := effect._undo(effect)):
                await undoing
            await sansio.arun(self._undone(effect))
        return [effect for effect in self.effects if effect.state != "compensated"]

    def __enter__(self) -> Self:
        caller = self._caller
        if self._is_turn:
            with caller.engine.lock:
                # Work that runs side by side is one turn, or each thread would lift the others' limits.
                if not caller.local.entered or self._prompt is not None:
                    caller.begin_turn(self._agent, self._prompt)
                caller.local.entered += 1
                self._prompt = None
        if provider := tracing.provider_in_use():
            from tripcoil.guard.labels import label_spans

            label_spans(provider)
        patching.prepare_frameworks()
        context.enter(caller, sys._getframe(1))
        return self

    def __exit__(self, *error: object) -> None:
        context.leave(self._caller)
        if self._is_turn:
            with self._caller.engine.lock:
                self._caller.local.entered -= 1
                if not self._caller.local.entered:
                    self._caller.end()
            if server := self._caller.engine.server:
                server.turn_left()
        else:
            self._caller.end()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()

    def _undoable(self) -> list[Effect]:
        return [effect for effect in reversed(self.effects) if effect._undo and effect.state == "committed"]

    def _undone(self, effect: Effect) -> sansio.SansIO[None]:
        effect.state = "compensated"
        if effect._claim:
            yield from self._caller.engine.backend.settle(effect._claim, "compensated")
