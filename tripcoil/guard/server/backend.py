"""A connected Guard's backend: the server keeps each session's totals, and grants claims and probes."""

import atexit
import functools
import ssl
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import structs

from tripcoil.detectors.bounded import put
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.decisions import Claim, Ruling
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.policy import Rules
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard.backend import LocalBackend, State
from tripcoil.guard.engine import Engine
from tripcoil.guard.local_session import LocalSession
from tripcoil.guard.sansio import SansIO
from tripcoil.guard.server.client import Client, Rejected, TimedOut, Unreachable
from tripcoil.guard.server.reporter import BackgroundReporter
from tripcoil.guard.server.subscriber import CommandSubscriber, HttpSubscriber

T = TypeVar("T")
_FAIL_FAST_FOR = 2.0  # after a request has timed out, others fail at once for this long
_ASK_FOR_PROBE_EVERY = 1.0
_FLUSH_WITHIN = 2.0
_MAX_PROBES = 256


class _StrictRuling(Ruling, kw_only=True):
    action: Action | None  # with no default, or any JSON object from anything at that address would grant a write


class RemoteBackend(LocalBackend):
    """It also keeps daily caps and service breakers over this process's calls, so that they hold in an outage."""

    def __init__(
        self, engine: Engine, server: str, control: str | None, token: str | None, tls: ssl.SSLContext | None
    ) -> None:
        on_kafka = server.strip().startswith("kafka://")
        if control and not on_kafka:
            raise ValueError("control= goes with a kafka:// server; an HTTP server is its own control API")
        url = control if on_kafka else server
        super().__init__(engine)
        engine.backend = engine.server = self  # commands may come before this returns
        self._client = None if url is None else Client(url, token, tls)
        self._reporter = BackgroundReporter(engine, self._client) if self._client else None
        self._subscriber = (
            HttpSubscriber(engine, self._client) if self._client and not on_kafka else _on_kafka(engine, server)
        )
        self._fail_fast_until = self._deadline = 0.0
        self._at_exit: Any = None
        self._next_probe: dict[str, float] = {}
        self.starting, self._started = True, threading.Lock()
        self._start()
        atexit.register(self.close)

    @property
    def state(self) -> State:
        self._start()
        return self._subscriber.state

    def wait_for_start(self) -> SansIO[None]:
        self._start()
        self._deadline = self._deadline or time.monotonic() + self._subscriber.start_within
        while self._subscriber.state == "connecting" and time.monotonic() < self._deadline:
            yield 0.002
        self.starting = False

    def fetch_totals(self, local: LocalSession) -> SansIO[None]:
        """A process that makes one call and exits would otherwise never learn that the cap is used up."""
        reporter, rules = self._reporter, self._engine.compiled.rules_for(local.core.workflow)
        if reporter and _has_session_limits(rules) and self.state == "connected":
            yield functools.partial(self._try, lambda: reporter.fetch_totals({local.key: local.core.key}))
        local.needs_totals = False

    def claim(self, claim: Claim) -> SansIO[Ruling | str]:
        answer: Ruling | str = yield functools.partial(self._ask, "/v1/claims", claim, _StrictRuling)
        if isinstance(answer, Ruling):
            self._engine.receive(answer.commands)
        return answer

    def settle(self, claim: Claim, outcome: Outcome) -> SansIO[None]:
        """Sent at once, since another process may be waiting. If that fails, it is queued."""
        settlement, answer = {"claim": claim.id, "outcome": outcome}, None
        try:
            answer = yield functools.partial(self._ask, "/v1/settlements", settlement, dict)
        finally:
            if self._reporter and not isinstance(answer, dict):
                self._reporter.send("/v1/settlements", settlement)

    def abandon(self, claim: Claim) -> None:
        if self._reporter:
            self._reporter.send("/v1/settlements", {"claim": claim.id, "outcome": "failed"})

    def probe(self, pause: Command, lease: float) -> SansIO[bool]:
        """With no server to ask, each process probes for itself, or the service would stay paused."""
        if pause.is_local:
            return (yield from super().probe(pause, lease))
        with self._engine.lock:
            now = time.monotonic()
            if now < self._next_probe.get(pause.id, 0.0):
                return False
            put(self._next_probe, pause.id, now + lease, _MAX_PROBES)
        answer = yield functools.partial(self._ask, "/v1/probes", {"command": pause.id}, dict[str, bool])
        if isinstance(answer, str) or answer.get("granted"):
            return True
        self._next_probe[pause.id] = time.monotonic() + _ASK_FOR_PROBE_EVERY
        return False

    def probed(self, pause: Command, step: Step) -> None:
        error_class = (step.tool.error_class or "other") if step.failed and step.tool else ""
        if pause.is_local:
            super().probed(pause, _for_local_breaker(step))
        elif self._reporter:
            self._reporter.send("/v1/probes/results", {"command": pause.id, "error_class": error_class})

    def judged(self, local: LocalSession, judgement: Judgement) -> None:
        step, compiled = judgement.step, self._engine.compiled
        super().judged(local, structs.replace(judgement, step=_for_local_breaker(step)) if step.failed else judgement)
        if self._reporter is None or not (local.began or local.is_trace):  # a call outside any session has none
            return
        if self.starting:
            self._start()
        local.is_shared = True
        self._reporter.send_step(step)
        is_capped = _has_session_limits(compiled.rules_for(step.workflow))
        if step.kind is Kind.USER:
            local.needs_totals = is_capped or self.starting
        elif is_capped and step.kind is not Kind.END:
            self._reporter.watch(local)

    def turn_left(self) -> None:
        """A pool kills its workers as soon as it has their results, so they cannot leave their steps for later."""
        processes = sys.modules.get("multiprocessing")
        if self._reporter and processes and processes.current_process().daemon and self.state == "connected":
            self._reporter.flush(_FLUSH_WITHIN)

    def triggered(self, command: Command, step: Step) -> None:
        if self._reporter:
            self._reporter.send_step(step, command)

    def obeyed(self, session: SessionKey, command: Command) -> None:
        if self._reporter:
            names = {name: getattr(session, name) for name in ("tenant", "user", "workflow", "service")}
            self._reporter.acknowledge({"session": session.id, "command": command.id, **names})

    def after_fork(self) -> None:
        """Threads and connections stay with the parent. The child makes its own if it uses the Guard."""
        if self._subscriber.state == "closed":
            return
        self.starting, self._started = True, threading.Lock()
        if self._client and self._reporter:
            self._client.reset()
            self._reporter.reset()

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._at_exit:
            self._at_exit.cancel()
        self._started.acquire(blocking=False)
        self._subscriber.close()
        if self._client and self._reporter:
            self._reporter.close(_FLUSH_WITHIN)
            self._client.disconnect()

    def _start(self) -> None:
        if self._started.acquire(blocking=False):
            self._deadline = 0.0
            self._subscriber.start()
            if self._reporter:
                self._reporter.start()
            if util := sys.modules.get("multiprocessing.util"):  # its children end without running `atexit`
                self._at_exit = util.Finalize(None, self.close, exitpriority=0)

    def _ask(self, path: str, body: object, kind: type[T]) -> T | str:
        """The answer, or why there is none."""
        if (client := self._client) is None:
            return "a Guard on Kafka needs control= to claim a write"
        return self._try(lambda: client.ask(path, body, kind))

    def _try(self, request: Callable[[], T]) -> T | str:
        if time.monotonic() < self._fail_fast_until:
            return "the tripcoil server does not answer"
        try:
            return request()
        except Rejected as error:
            return f"the tripcoil server refused: {error}"
        except Unreachable as error:
            if isinstance(error, TimedOut):
                self._fail_fast_until = time.monotonic() + _FAIL_FAST_FOR
            return f"the tripcoil server cannot be reached: {error}"


@functools.lru_cache(256)
def _has_session_limits(rules: Rules) -> bool:
    workflow = rules.workflow
    calls = [
        *(Step(Kind.MODEL, "", "", 0, 0, 0, agent_name=agent) for agent in ("", *workflow.agents)),
        *(Step(Kind.TOOL, "", "", 0, 0, 0, name=tool) for tool in workflow.tools),
    ]
    return any(limit.per == "session" for call in calls for limit in rules.limits_for(call))


def _for_local_breaker(step: Step) -> Step:
    """Gives the local breaker's pause an id that differs from the server's, which replaces it."""
    return structs.replace(step, source="")


def _on_kafka(engine: Engine, url: str) -> CommandSubscriber:
    try:
        from tripcoil.guard.server.kafka import KafkaSubscriber
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"a Guard on Kafka needs `pip install 'tripcoil[kafka]'` ({error})") from None
    return KafkaSubscriber(engine, url)
