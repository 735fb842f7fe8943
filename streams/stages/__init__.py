"""The three stages, which tie the linker and the core to keys: by trace, by session, by tenant, user or service."""

from typing import Any

from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.stage import Stage
from tripcoil.streams.stages.fleet import FleetStage
from tripcoil.streams.stages.linker import LinkerStage
from tripcoil.streams.stages.sessions import SessionStage


def stages(compiled: CompiledPolicy, encoder: Encoder | None) -> list[Stage[Any]]:
    """In the order in which records flow."""
    return [LinkerStage(compiled), SessionStage(compiled, encoder), FleetStage(compiled)]
