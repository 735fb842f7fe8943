"""The OpenAI Agents SDK. Its hooks can only watch, so models and tools are wrapped, and are inert in other runs."""

import dataclasses
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from agents import RunConfig, Runner

from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Paused
from tripcoil.integrations import shared
from tripcoil.integrations.openai_agents.models import GuardedProvider, wrap_model
from tripcoil.integrations.openai_agents.state import RunState, current, pauses
from tripcoil.integrations.openai_agents.tools import wrap_agent


class GuardedRunner:
    """`Runner = GuardedRunner(guard)`, with the same three methods."""

    def __init__(self, guard: Guard, *, wait: float | None = None) -> None:
        self._adapter = shared.Adapter(guard, wait)

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with self._guarding(starting_agent, input, options) as state:
            return _unless_stopped(await Runner.run(starting_agent, input, **options), state)

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with self._guarding(starting_agent, input, options) as state:
            return _unless_stopped(Runner.run_sync(starting_agent, input, **options), state)

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with self._guarding(starting_agent, input, options) as state:
            result = Runner.run_streamed(starting_agent, input, **options)

        async def stream_events() -> AsyncIterator[Any]:
            async with aclosing(type(result).stream_events(result)) as events:
                async for event in events:
                    yield event
            _unless_stopped(result, state)

        result.stream_events = stream_events
        return result

    def pause_of(self, interruption: Any) -> Paused | None:
        """Why the Guard interrupted a run, if it was the Guard that did."""
        return pauses.get(getattr(interruption.raw_item, "call_id", ""))

    @contextmanager
    def _guarding(self, agent: Any, input: Any, options: dict[str, Any]) -> Iterator[RunState]:
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        options["run_config"] = dataclasses.replace(config, model_provider=GuardedProvider(config.model_provider))
        wrap_model(config.model)
        wrap_agent(agent)
        stored = getattr(options.get("session"), "session_id", None)
        prompt = input[-1].get("content") if isinstance(input, list) and input else input
        session = config.group_id or stored or options.get("conversation_id")
        if not session and hasattr(input, "get_interruptions"):  # an approval holds only in the session that asked
            pause = next(filter(None, map(self.pause_of, input.get_interruptions())), None)
            session = pause and pause.command.session
        prompt = prompt if isinstance(prompt, str) else None
        run = self._adapter.begin(session, agent.name, prompt, config.trace_metadata)
        token = current.set(state := RunState(self._adapter, run, agent.name))
        try:
            yield state
        finally:
            current.reset(token)
            state.withdraw()


def _unless_stopped(result: Any, state: RunState) -> Any:
    shared.raise_if_stopped(state.run.agent(state.agent), result.to_input_list)
    return result
