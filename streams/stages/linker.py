"""The stage that is keyed by trace, and finds each step's session."""

from typing import Any

from msgspec import Struct

from tripcoil.collector.linker import LinkState, link
from tripcoil.detectors.decisions import Erasure
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.step import Step
from tripcoil.streams.stage import LINKER, ErasureRecord, Outbox, Stage

LINK_SLACK = 0.01  # of the time for which an idle key is kept


class LinkerStageState(Struct, array_like=True, gc=False):
    links: LinkState
    active_until: float = 0.0  # a little past its latest step, so that most steps leave nothing new to store


class LinkerStage(Stage[LinkerStageState]):
    name = LINKER
    state_type: Any = LinkerStageState
    record_type: Any = Step | ErasureRecord

    def __init__(self, compiled: CompiledPolicy) -> None:
        self._compiled = compiled

    def apply(self, key: str, state: LinkerStageState | None, record: Step, out: Outbox) -> LinkerStageState:
        state = state or LinkerStageState(LinkState())
        if record.received > state.active_until:
            state.active_until = record.received + LINK_SLACK * self._compiled.policy.retention.idle_sessions
        steps = link(state.links, record)
        for step in steps if record.token_scope else ():
            step.token_scope = record.token_scope
        out.send_steps(steps)
        return state

    def is_erased_by(self, erasure: Erasure, key: str, state: LinkerStageState) -> bool:
        links = state.links
        names = key, links.session, *links.peers, *links.aliases, *(each.session for each in links.instances)
        steps = [*links.recent, *filter(None, [links.older])]
        return any(map(erasure.owns, names)) or any(erasure.owns(None, step.tenant, step.user) for step in steps)

    def due(self, state: LinkerStageState) -> float:
        return state.active_until + self._compiled.policy.retention.idle_sessions
