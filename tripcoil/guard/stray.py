"""What becomes of a call whose session is not known."""

import os
import threading

from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.command import Action, Command
from tripcoil.guard import context, tracing
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.engine import Engine, log
from tripcoil.guard.errors import Stopped
from tripcoil.guard.memory import LocalSession

OUTSIDE = "it was called outside any session; a thread or a generator must enter one itself, with `with session:`"
AMBIGUOUS = (
    "its session cannot be told: its thread may have been started by a generator that is in a session, "
    "or by the code that consumes it; enter the session in the thread, with `with session:`"
)
_UNSTOPPED = "a session is stopped, and this call may be part of it; enter the session in the thread"


def stray_caller(engine: Engine, tool: str, warned: set[str]) -> AgentContext:
    """Outside a session the trace stands for one. Otherwise each call is on its own, and may only read.

    If every session that the call could be part of is stopped, so is the call.
    """
    possible = context.possible_sessions(engine)
    why = AMBIGUOUS if possible else OUTSIDE
    stops = _stops(engine, possible)
    for warning in (why, _UNSTOPPED) if any(stops) and not all(stops) else (why,):
        if warning not in warned:
            warned.add(warning)
            log.warning("No session's limits or commands cover %s: %s", tool, warning)
    if all(stops) and (stop := next(iter(stops), None)):
        error = Stopped(stop)
        error.add_note(f"{tool} was refused because every session that it could be part of is stopped, and {why}")
        raise error
    if not possible and (trace := tracing.current_trace()):
        return AgentContext.take(engine, trace, "", "", "", 0.0)
    memory = LocalSession((os.urandom(16).hex(),), engine.now())
    memory.core.workflow = tracing.default_labels(engine.compiled.policy.attributes)[0] or tracing.service_name()
    return AgentContext(engine, memory, 0.0, stray=why)


def _stops(engine: Engine, possible: list[LocalSession]) -> list[Command | None]:
    """For each session that the call could be part of. A worker thread could be working for any that is open."""
    with engine.lock:
        if not possible and not engine.active_commands.is_empty and _is_worker_thread():
            possible = [memory for memory in engine.memories.in_use.values() if memory.entered]
        return [_stop_of(engine, memory) for memory in possible]


def _is_worker_thread() -> bool:
    return threading.current_thread() is not threading.main_thread() and not context.manages_sessions()


def _stop_of(engine: Engine, memory: LocalSession) -> Command | None:
    core = memory.core
    call = Call(core.id, core.workflow, core.tenant, core.user)
    commands = engine.covering(memory, memory.root, call, lambda: None, engine.now())
    return next((command for command in commands if command.action is Action.STOP), None)
