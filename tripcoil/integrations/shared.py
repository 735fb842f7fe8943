"""What every framework's adapter does: find a run's session, agent and endpoint, and turn refusals into results."""

import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from operator import attrgetter
from types import TracebackType
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import msgspec
from msgspec import structs

from tripcoil.detectors.bounded import put
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.content.signature import plain
from tripcoil.detectors.session.state import workflow_of
from tripcoil.detectors.session_key import clean_name
from tripcoil.guard import sansio, tracing
from tripcoil.guard.admission import admit_tool_call
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.context import AMBIGUOUS, current_caller, possible_sessions, running_model_call
from tripcoil.guard.errors import Paused, Stopped, ToolTimeout, Tripped
from tripcoil.guard.local_session import MAX_SESSIONS
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.running import ResultReader, arun, run
from tripcoil.guard.tool_call import ToolCall
from tripcoil.guard.tools import ToolSpec, declared_risk

_MAX_AGENTS = 512
_WRAPPED = ("bound", "runnable", "wrapped")  # by LangChain's `bind` and `with_fallbacks`, and by Pydantic AI
_URLS = [attrgetter(path) for path in ("root_client.base_url", "_client.base_url", "base_url", "host")]
_URLS += [attrgetter("client.base_url"), attrgetter("api_base")]
_MAX_WRAPPERS = 8
Metadata = Mapping[str, Any] | None  # a run's own values, which may name its workflow, tenant and user


class Run:
    """One invocation of an agent, with those that it hands over to."""

    def __init__(self, caller: AgentContext, is_outermost: bool) -> None:
        self.caller, self._is_outermost = caller, is_outermost
        self._agents: dict[Hashable, AgentContext] = {}

    def agent(self, name: str | None, instance: Hashable = None) -> AgentContext:
        with self.caller.engine.lock:
            if (caller := self._agents.get((name, instance))) is None:
                put(self._agents, (name, instance), caller := self.caller.for_agent(name or ""), _MAX_AGENTS)
        return caller

    def end(self) -> None:
        """A run inside a tool call or a `guard.session` leaves the turn open."""
        if self._is_outermost:
            self.caller.end()


# Shared by a Guard's adapters, since the agents of one run may each have their own.
_runs_by_guard: WeakKeyDictionary[Guard, OrderedDict[Hashable, Run]] = WeakKeyDictionary()


class RefusalResult(NamedTuple):
    """What the model gets for a call that did not run."""

    text: str
    failed: bool = True


class Proxy:
    """Stands in for a framework's object, which may be shared with agents that have no Guard."""

    def __init__(self, real: Any) -> None:
        vars(self)["real"] = real

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "real"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.real, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.real)


class Adapter:
    """`deferrals` are the exceptions by which a tool of the framework says that it will run later."""

    def __init__(self, guard: Guard, wait: float | None, deferrals: tuple[type[BaseException], ...] = ()) -> None:
        self._guard, self._wait, self._deferrals = guard, wait, deferrals
        self._runs = _runs_by_guard.setdefault(guard, OrderedDict())

    def __deepcopy__(self, memo: object) -> Self:
        return self  # frameworks copy their agents, and the copies share one Guard

    def begin(self, session: object, agent: str | None, prompt: str | None, metadata: Metadata = None) -> Run:
        """A run begins a turn, unless it is inside a tool call or a `guard.session` that already has one."""
        self._wait_for_policy()
        engine, named = self._guard._engine, self.session_named(session, metadata)
        workflow, tenant, user = tracing.labels(engine.compiled.policy.attributes, metadata)
        if outer := self.enclosing_caller():
            caller, core = structs.replace(outer, wait=outer.wait or self._wait), outer.local.core
            core.workflow = workflow_of(core.workflow, workflow, engine.compiled)
            core.tenant, core.user = core.tenant or tenant, core.user or user
            is_first = core.loops.unanswered and not outer.local.running
        else:
            session = named or tracing.current_trace() or os.urandom(16).hex()
            caller = AgentContext.open(engine, session, workflow, tenant, user, self._wait)
            caller.session_unknown, is_first = AMBIGUOUS if possible_sessions(engine) else "", True
        if is_first:
            caller.begin_turn(agent or "", prompt)
        caller.note_trace(named)
        return Run(caller, not outer)

    def session_named(self, by_framework: object, metadata: Metadata = None) -> str:
        """The session id that the run's spans will have."""
        named = tracing.first_name(self._guard._engine.compiled.policy.attributes.session, metadata)
        return named or tracing.first_name(["session.id"]) or clean_name(by_framework)

    def _wait_for_policy(self) -> None:
        """The server's policy says which keys name a session and its user. Only a process's first run waits."""
        if (backend := self._guard._engine.backend).starting:
            sansio.run(backend.wait_for_start())

    def enclosing_caller(self) -> AgentContext | None:
        """The agent of the `guard.session` or the tool call that the running code is in."""
        caller = current_caller(self._guard._engine)
        return None if caller is None or caller.session_unknown else caller

    def run_of(self, key: Hashable, begin: Callable[[], Run]) -> Run:
        """The run with this key, begun if it is new. The oldest are dropped: not every framework says when one ends."""
        self._wait_for_policy()  # which cannot arrive while the lock is held
        with self._guard._engine.lock:
            found = self._runs.get(key) or begin()
            put(self._runs, key, found, MAX_SESSIONS)
        return found

    def forget(self, key: Hashable) -> None:
        self._runs.pop(key, None)

    def tool_call(
        self, caller: AgentContext, name: str, arguments: object, call_id: str | None, hints: object = None
    ) -> ToolCall:
        """A tool's risk is the policy's, else its decorator's, else that of its MCP annotations in `hints`."""
        declared = self._guard._declared.get(name) or ToolSpec(name, declared_risk(None, hints or None))
        call = ToolCall(caller, declared, arguments, call_id or "")
        call.deferrals = self._deferrals
        return call


def admit(call: ToolCall) -> sansio.SansIO[RefusalResult | None]:
    """None if the tool may run. A stop also gives a result, so the transcript is valid. The next model call raises."""
    try:
        yield from admit_tool_call(call)
    except Paused:
        raise
    except Tripped as refusal:
        if isinstance(refusal, Stopped):
            call.caller.agent.stop = refusal.with_traceback(None)
        return RefusalResult(str(refusal))
    fallback = call.fallback_result
    return fallback and RefusalResult(f"{fallback.note} {as_text(fallback.value)}", failed=False)


def call_tool(call: ToolCall, body: Callable[[], Any], read: ResultReader | None = None) -> Any:
    """What the body returns, or a `RefusalResult`. It raises `Paused`."""
    try:
        return sansio.run(admit(call)) or run(call, body, read)
    except (Tripped, ToolTimeout) as error:
        return answer_for(error)


async def acall_tool(call: ToolCall, body: Callable[[], Awaitable[Any]], read: ResultReader | None = None) -> Any:
    try:
        return await sansio.arun(admit(call)) or await arun(call, body, read)
    except (Tripped, ToolTimeout) as error:
        return answer_for(error)


def answer_for(error: Tripped | ToolTimeout) -> RefusalResult:
    """A sub-agent's stop does not stop its parent, and the policy's timeout does not crash the run."""
    if isinstance(error, Stopped):
        said = f" It said: {error.answer}" if error.answer else ""
        return RefusalResult(f"{MARKER} The agent that you asked was stopped before it finished.{said}")
    if isinstance(error, Paused):
        raise error
    return RefusalResult(str(error))


def set_transcript(tripped: Tripped, messages: Iterable[Any], as_message: Callable[[str], Any]) -> None:
    """The run's messages, then the stopped agent's last answer in the framework's own type."""
    answer = getattr(tripped, "answer", None)
    tripped.messages = [*messages, as_message(answer)] if answer else list(messages)


def raise_if_stopped(caller: AgentContext, messages: Callable[[], Iterable[Any]]) -> None:
    """Call it when a run ends. If a tool's result is the final output, no model call follows to raise the stop."""
    stop, caller.agent.stop = caller.agent.stop, None
    if stop:
        stop.messages = stop.messages or list(messages())
        raise stop


class _AgentsModelCall(ModelCall):
    """Does for a framework's agent what `guard.session` does around hand-written code."""

    def _enter(self) -> sansio.SansIO[Self]:
        yield from super()._enter()
        if provider := tracing.provider_in_use():  # the request's span will tell the server when its turn began
            from tripcoil.guard.labels import label_spans

            label_spans(provider)
            running_model_call.set(self._local)
        return self

    def _reserve(self) -> None:
        super()._reserve()
        self._agent.stop = None  # a tool's stop has been lifted since, or this call will raise it

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        running_model_call.set(None)
        try:
            super().__exit__(kind, error, traceback)
        finally:
            if self.last_turn or self._step.asked == ():  # few frameworks say when an agent has finished
                self._caller.end()


def model_call(caller: AgentContext, model: str, client: object = None) -> ModelCall:
    """`client` is the framework's own object for the model."""
    return _AgentsModelCall(caller, model, 0, 0, None, "", *_endpoint(client))


def advice_for(caller: AgentContext) -> str | None:
    """What the agent has yet to be told, where it can only be told along with a tool's result."""
    return ModelCall(caller, "", 0, 0, None, "")._pending_advice()


def interruption(pause: Tripped) -> dict[str, Any]:
    """What a framework's interrupt carries."""
    command = msgspec.to_builtins(pause.command)
    return {
        "tripcoil": command,
        "reason": command["reason"],
        "approval": pause.command.approval,
        "retry_after": pause.retry_after,
    }


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value, enc_hook=plain).decode()
    except (TypeError, ValueError, RecursionError):
        return repr(value)


def _endpoint(model: object) -> tuple[str, str]:
    """A model object's provider and URL, which decide its price. Each is empty if unknown.

    Classes are named for providers: ChatOllama, BedrockModel.
    """
    for _ in range(_MAX_WRAPPERS):
        model = next((inner for name in _WRAPPED if (inner := getattr(model, name, None)) is not None), model)
    provider = getattr(model, "system", None) if hasattr(model, "provider") else None
    if not isinstance(provider, str):
        provider = type(model).__name__.removeprefix("Chat").removesuffix("Model") if model is not None else ""
    return provider, _url(model)


def _url(model: object) -> str:
    for read in _URLS:
        try:
            if url := read(model):
                return str(url)
        except AttributeError:
            continue
    arguments = getattr(model, "client_args", None)  # Strands makes a client for each request
    return str(arguments.get("base_url") or "") if isinstance(arguments, dict) else ""
