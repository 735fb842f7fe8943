"""The Guard, and its test mode."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, cast, overload

from tripcoil.charges import load_prices_ahead
from tripcoil.detectors.command import Command
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Risk
from tripcoil.detectors.session_key import clean_name
from tripcoil.detectors.step import Step
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.backend import LocalBackend, State
from tripcoil.guard.decorator import guarded
from tripcoil.guard.engine import Engine
from tripcoil.guard.local_session import AgentTurnState
from tripcoil.guard.patching import prepare_frameworks
from tripcoil.guard.session import Session
from tripcoil.guard.tools import Effect, ToolSpec, declared_risk

if TYPE_CHECKING:
    from ssl import SSLContext

F = TypeVar("F", bound=Callable[..., Any])
Errors = type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]]
_MAX_DECLARED = 10_000
_LABELS = "session.id", "tripcoil.workflow", "tripcoil.tenant", "tripcoil.user"


class _ToolOptions(TypedDict, total=False):
    name: str | None
    risk: Risk | None
    annotations: object
    compensate: Callable[[Effect], object] | None
    not_committed: Errors


class Guard:
    """Refuses an agent's calls before they run. Make one for the process; threads, tasks and forks can share it."""

    def __init__(
        self,
        server: str | None = None,
        *,
        control: str | None = None,
        policy: str | os.PathLike[str] | None = None,
        token: str | None = None,
        tls: "SSLContext | None" = None,
        local_loops: bool = True,
    ) -> None:
        """`server` is the control API's URL or `kafka://HOST:PORT`, and then `control` is the URL for claims.

        With a server, `policy` holds only until the server's own arrives. `token` defaults to TRIPCOIL_AGENT_TOKEN.
        With `local_loops` off, only the server halts loops.
        """
        backend: Callable[[Engine], LocalBackend] = LocalBackend
        if server is not None:
            from tripcoil.guard.server.backend import RemoteBackend

            backend = functools.partial(RemoteBackend, server=server, control=control, token=token, tls=tls)
        elif control is not None:
            raise ValueError("control= goes with a kafka:// server; give an HTTP server as the first argument")
        self._policy = _load(policy)
        self._declared: dict[str, ToolSpec] = {}
        self._engine = Engine(self._policy, backend, local_loops)
        load_prices_ahead()

    @property
    def state(self) -> State:
        return self._engine.backend.state

    def session(
        self,
        id: str,
        *,
        workflow: str | None = None,
        tenant: str | None = None,
        user: str | None = None,
        agent: str = "",
        prompt: str | None = None,
        wait: float = 0.0,
    ) -> Session:
        """Entering it starts a turn. A paused call waits up to `wait` seconds before it raises `Paused`.

        `prompt` is what the person said, and `agent` the name of the agent that answers.
        """
        names = ["" if value is None else clean_name(value) for value in (id, workflow, tenant, user)]
        id, workflow, tenant, user = names
        if not id:
            raise ValueError("a session needs an id")
        caller = AgentContext.open(self._engine, id, workflow, tenant, user, wait)
        caller.labels = {key: name for key, name in zip(_LABELS, names) if name}  # noqa: B905
        return Session(caller, agent, prompt)

    @overload
    def tool(self, function: F, /, **options: Unpack[_ToolOptions]) -> F: ...

    @overload
    def tool(self, /, **options: Unpack[_ToolOptions]) -> Callable[[F], F]: ...

    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        risk: Risk | None = None,
        annotations: object = None,
        compensate: Callable[[Effect], object] | None = None,
        not_committed: Errors = (),
    ) -> F | Callable[[F], F]:
        """Guards a function, sync or async. `annotations` are an MCP tool's, and `compensate` undoes a write.

        `not_committed` are the exceptions that show, as `NotCommitted` does, that its write did not happen.
        """
        errors = tuple(not_committed) if isinstance(not_committed, tuple | list) else (not_committed,)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in errors):
            raise TypeError("not_committed takes exception classes; name statuses and messages in the policy")
        level = declared_risk(risk, annotations)
        prepare_frameworks()

        def decorate(function: F) -> F:
            tool_name = name or getattr(function, "__name__", None)
            if not callable(function) or not tool_name:
                raise TypeError("guard.tool takes a function; give the name of one that has none with name=")
            declared = ToolSpec(tool_name, level, compensate, errors)
            if tool_name in self._declared or len(self._declared) < _MAX_DECLARED:
                self._declared[tool_name] = declared
            return cast(F, guarded(lambda: self._engine, declared, function))

        return decorate if function is None else decorate(function)

    def override(self, kind: str, *, reason: str = "by the application", **fields: Any) -> None:
        """With no server, acts as the operator. It takes what `POST /v1/overrides` takes."""
        if self._engine.server:
            raise RuntimeError("with a server only an operator can override: use the console or `POST /v1/overrides`")
        self._engine.backend.override(kind, reason, fields)

    @contextmanager
    def testing(self, policy: str | os.PathLike[str] | None = None) -> Iterator["GuardTestHarness"]:
        """Inside, the Guard has no server and empty state, and waiting takes no time."""
        real, harness = self._engine, GuardTestHarness(self._policy if policy is None else _load(policy))
        self._engine = harness._engine
        try:
            yield harness
        finally:
            self._engine = real

    def close(self) -> None:
        """Sends whatever is still queued for the server, and disconnects. It also happens at exit."""
        self._engine.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # frameworks copy whatever an agent is configured with


def _load(path: str | os.PathLike[str] | None) -> Policy:
    if path is None:
        return Policy()
    from tripcoil.detectors.policy.file import MAX_BYTES, parse_policy

    with open(path, "rb") as file:
        return parse_policy(file.read(MAX_BYTES + 1), os.fspath(path))


class _TestEngine(Engine):
    def __init__(self, policy: Policy) -> None:
        self.ahead = 0.0
        self.commands: list[Command] = []
        super().__init__(policy, LocalBackend)

    def now(self) -> float:
        return time.time() + self.ahead

    def sleep_for(self, seconds: float) -> float:
        self.ahead += seconds
        return 0.0

    def announce(
        self, command: Command, step: Step | None, agent: AgentTurnState | None = None, retries: int = 0
    ) -> None:
        self.commands.append(command)
        super().announce(command, step, agent, retries)


class GuardTestHarness:
    """What `guard.testing()` yields."""

    def __init__(self, policy: Policy) -> None:
        self._engine = _TestEngine(policy)
        self.commands = self._engine.commands  # every decision so far, in order

    def advance(self, seconds: float) -> None:
        """Moves the Guard's clock on."""
        self._engine.ahead += seconds
