"""Who is making a call: the engine, the session and the agent."""

import itertools
import os

from msgspec import Struct, structs

from tripcoil.detectors.bounded import put
from tripcoil.detectors.content import text_content
from tripcoil.detectors.policy import Rules
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import tracing
from tripcoil.guard.engine import Engine
from tripcoil.guard.local_session import AgentTurnState, LocalSession

_MAX_ALIASES = 8


class _StepIds:
    """Used in place of span ids. Command ids are derived from them, so they must differ between processes."""

    def __init__(self) -> None:
        self.renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.renew)

    def renew(self) -> None:
        self.next = map("{:016x}".format, itertools.count(int.from_bytes(os.urandom(8)) >> 1)).__next__


_step_ids = _StepIds()


class AgentContext(Struct, eq=False):
    engine: Engine
    local: LocalSession
    wait: float | None  # how long a paused call may wait; None waits only for a short pause that ends by itself
    sub_agent: AgentTurnState | None = None
    session_unknown: str = ""  # why the session is not known, if so; writes are refused with this reason
    labels: dict[str, str] = {}  # for the spans that start inside `guard.session`
    depth: int = 0  # how many `Session.agent` blocks it is nested in

    @classmethod
    def open(
        cls, engine: Engine, session: str, workflow: str, tenant: str, user: str, wait: float | None
    ) -> "AgentContext":
        default_workflow, default_tenant, default_user = tracing.default_labels(engine.compiled.policy.attributes)
        key = SessionKey(session, tenant or default_tenant, user or default_user, workflow, tracing.service_name())
        trace = tracing.current_trace()
        with engine.lock:
            name = engine.sessions.key_for(key)
            key.workflow = workflow or default_workflow or key.service
            local = engine.load(name, key)
            local.trace, local.is_trace = trace or "", session == trace
        return cls(engine, local, wait)

    @property
    def agent(self) -> AgentTurnState:
        return self.sub_agent or self.local.root

    @property
    def rules(self) -> Rules:
        return self.engine.compiled.rules_for(self.local.core.workflow)

    def begin_turn(self, agent: str, prompt: str | None) -> None:
        said = text_content(prompt, excerpts=False) if prompt else None
        with self.engine.lock:
            step = self.step(Kind.USER, "", self.agent)
            step.agent, step.agent_name, step.prompt = "", agent, said
            self.engine.begin_turn(self.local, step)

    def for_agent(self, name: str, depth: int = 0) -> "AgentContext":
        return structs.replace(self, sub_agent=AgentTurnState(_step_ids.next(), name), depth=depth)

    def end(self) -> None:
        """The agent has finished, so the next one to appear is not its child. The turn ends with its first agent."""
        step = self.step(Kind.END, "", self.agent)
        step.parent_id = step.session if self.sub_agent or self.local.entered else ""
        with self.engine.lock:
            self.engine.record(self.local, self.agent, step)

    def note_trace(self, alias: str | None) -> None:
        """Called with the current trace before each call."""
        if alias and self.local.is_shared and (span := tracing.current_span()):
            from tripcoil.guard.labels import label_around

            label_around(span, self.local)
        if alias and alias not in self.local.aliases and alias != self.local.core.id:
            with self.engine.lock:
                put(self.local.aliases, alias, None, _MAX_ALIASES)

    def step(self, kind: Kind, name: str, agent: AgentTurnState) -> Step:
        step = self.local.step(kind, _step_ids.next(), self.engine.now())
        step.agent, step.agent_name, step.name = agent.key, agent.name, name
        if self.depth > 1:  # an agent one level down may be a peer, not a child
            step.depth = self.depth
        return step
