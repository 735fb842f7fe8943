"""Which session the running code is in.

An open `with` block is kept in a context variable, so tasks inherit it and plain threads do not. That is not enough
for a block in a generator. A generator has no context of its own: what it sets leaks to its consumer, and is lost if
the next step runs in another context, as under Starlette. Such a block is therefore tied to the generator's frame,
and holds while that frame is on the stack. The stack is read only while such a block is open.
"""

import os
import sys
import threading
from contextvars import ContextVar
from types import FrameType
from typing import Any

from msgspec import Struct, structs

from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.command import Action, Command
from tripcoil.guard import tracing
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.engine import Engine, log
from tripcoil.guard.errors import Stopped
from tripcoil.guard.generators import is_working, owning_generator, running_generators
from tripcoil.guard.local_session import LocalSession
from tripcoil.guard.running import running_call
from tripcoil.guard.tool_call import ToolCall

OUTSIDE = "it was called outside any session; a thread or a generator must enter one itself, with `with session:`"
AMBIGUOUS = (
    "its session is not known: its thread may have been started by a generator that is in a session, "
    "or by the code that consumes it; enter the session in the thread, with `with session:`"
)
_UNSTOPPED = "a session is stopped, and this call may be part of it; enter the session in the thread"


class SessionBlock(Struct, eq=False):
    """One entry into a session."""

    caller: AgentContext
    call: ToolCall | None  # that was running when it was entered
    entered_by: int  # the id of the task, or with none of the thread
    inside: tuple["SessionBlock", ...] = ()  # the generators' blocks that held when it was entered
    in_generator: bool = False
    generator: FrameType | None = None  # until the block is left


Blocks = tuple[SessionBlock, ...]  # outermost first

_inherited: ContextVar[Blocks] = ContextVar("tripcoil session", default=())
_by_generator: dict[FrameType, Blocks] = {}
running_model_call: ContextVar[LocalSession | None] = ContextVar(
    "tripcoil model call", default=None
)  # under an adapter


def enter(caller: AgentContext, frame: FrameType) -> None:
    """`frame` is the one that called `__enter__`."""
    task = _current_task()
    inherited, around = _inherited.get(), _resolve()[0]
    inside = around and tuple(each for each in around if each.in_generator)
    block = SessionBlock(caller, running_call.get(), id(task) if task else threading.get_ident(), inside)
    if generator := owning_generator(frame):
        block.in_generator, block.generator = True, generator
        _by_generator[generator] = (*_by_generator.get(generator, ()), block)
    if task and (generator or inside) and not isinstance(task.get_loop().get_task_factory(), _TaskFactory):
        task.get_loop().set_task_factory(_TaskFactory(task.get_loop().get_task_factory()))
    still_open = inherited and tuple(each for each in inherited if each.generator or not each.in_generator)
    _inherited.set((*still_open, block))


def leave(caller: AgentContext) -> None:
    inherited = _inherited.get()
    block = _innermost_of(caller, _resolve()[0])
    if block is None:  # an ExitStack that a generator filled is closed from outside it
        block = _innermost_of(caller, tuple(each for blocks in _by_generator.copy().values() for each in blocks))
    if block and (generator := block.generator):
        block.generator = None
        if rest := tuple(each for each in _by_generator.pop(generator) if each is not block):
            _by_generator[generator] = rest
    if block in inherited:
        at = inherited.index(block)
        _inherited.set(inherited[:at] + inherited[at + 1 :])


def current_caller(engine: Engine | None) -> AgentContext | None:
    """The caller of the innermost `with` block or running tool call. With no engine, that of any Guard."""
    block, call = None, running_call.get()
    for each in _resolve()[0]:
        if engine is None or each.caller.engine is engine:
            block = each
    if call is None or not (call.caller.engine is engine if engine else call.caller.labels):
        return block.caller if block else None
    # A tool may advance a generator whose block is older than the call.
    if block and (block.call is call or (block.in_generator and block.caller.local is not call.caller.local)):
        return block.caller
    return call.caller


def possible_sessions(engine: Engine) -> list[LocalSession]:
    """The sessions that the running code might be in, when that is ambiguous."""
    return [block.caller.local for block in _resolve()[1] if block.caller.engine is engine]


def _manages_sessions() -> bool:
    """Whether the running code is an event loop's, or consumes a generator that is in a session."""
    return bool(_current_task() or _inherited.get())


def _resolve() -> tuple[Blocks, Blocks]:
    """The blocks that the running code is in; or none, and those that it might be in."""
    inherited = _inherited.get()
    if not _by_generator:
        for block in inherited:
            if block.in_generator:
                break
        else:
            return inherited, ()
    plain = tuple(each for each in inherited if not each.in_generator)
    covered = plain[-1].inside if plain else ()
    running: Blocks = ()
    around_loop: Blocks = ()
    for generator, past_loop in running_generators(sys._getframe(1)):
        if blocks := _by_generator.get(generator):
            if past_loop and blocks[-1] not in inherited:  # the loop may also run tasks that are not the generator's
                around_loop = around_loop or blocks
            else:
                running = blocks + running
    if running:
        outer = tuple(each for each in running if each in covered)
        return (*outer, *plain, *(each for each in running if each not in covered)), ()
    uncertain = _uncertain(inherited, covered) + tuple(each for each in around_loop if each not in covered)
    if not uncertain:
        return plain, ()
    possible = (*plain[-1:], *uncertain)
    if all(each.caller.local is possible[0].caller.local for each in possible):
        working = (each for each in uncertain if (frame := each.generator) and is_working(frame))
        if blocks := (*plain, *working):
            return blocks, ()
    return (), possible


def _uncertain(inherited: Blocks, covered: Blocks) -> Blocks:
    """The generators' blocks in a context that was copied to another thread, by the generator or by its consumer."""
    here, found = (threading.get_ident(), id(_current_task())), []
    is_innermost = True
    for block in reversed(inherited):
        if not block.in_generator:
            if block.entered_by in here:
                break
            is_innermost = False
        elif block.entered_by not in here and block not in covered:
            generator = block.generator
            if is_innermost or (generator and is_working(generator)):
                found.append(block)
    return tuple(reversed(found))


def _innermost_of(caller: AgentContext, blocks: Blocks) -> SessionBlock | None:
    for block in reversed(blocks):
        if block.caller is caller:
            return block
    return None


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    loop = getattr(asyncio, "_get_running_loop", lambda: None)()  # another thread may be halfway through importing it
    return asyncio.current_task(loop) if asyncio and loop else None


class _TaskFactory(Struct):
    """Gives a new task the blocks that hold where it is started, since its own stack will not show the generator."""

    wrapped: Any

    def __call__(self, loop: Any, coroutine: Any, **options: Any) -> Any:
        blocks, possible = _resolve()
        settled = tuple(structs.replace(each, in_generator=False, generator=None) for each in blocks)
        token = _inherited.set(_inherited.get() if possible else settled)
        try:
            if self.wrapped:
                return self.wrapped(loop, coroutine, **options)
            return sys.modules["asyncio"].Task(coroutine, loop=loop, **options)
        finally:
            _inherited.reset(token)


def caller_without_session(engine: Engine, tool: str, warned: set[str]) -> AgentContext:
    """The current trace serves as the session. With no trace, each call is its own session and may only read.

    If every session that the call could be part of is stopped, so is the call.
    """
    possible = possible_sessions(engine)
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
        return AgentContext.open(engine, trace, "", "", "", 0.0)
    local = LocalSession((os.urandom(16).hex(),), engine.now())
    local.core.workflow = tracing.default_labels(engine.compiled.policy.attributes)[0] or tracing.service_name()
    return AgentContext(engine, local, 0.0, session_unknown=why)


def _stops(engine: Engine, possible: list[LocalSession]) -> list[Command | None]:
    """The stop, if any, of each session that the call could be in. For a worker thread that is any open one."""
    with engine.lock:
        if not possible and not engine.active_commands.is_empty and _is_worker_thread():
            possible = [local for local in engine.sessions.in_use.values() if local.entered]
        return [_stop_of(engine, local) for local in possible]


def _is_worker_thread() -> bool:
    return threading.current_thread() is not threading.main_thread() and not _manages_sessions()


def _stop_of(engine: Engine, local: LocalSession) -> Command | None:
    core = local.core
    call = Call(core.id, core.workflow, core.tenant, core.user)
    commands = engine.covering(local, local.root, call, lambda: None, engine.now())
    return next((command for command in commands if command.action is Action.STOP), None)
