"""Which session the running code is in.

An open `with` block is kept in a context variable, so tasks inherit it and plain threads do not. That is not enough
for a block in a generator. A generator has no context of its own: what it sets leaks to its consumer, and is lost if
the next step runs in another context, as under Starlette. Such a block is therefore tied to the generator's frame,
and holds while that frame is on the stack. The stack is read only while such a block is open.
"""

import sys
import threading
from contextvars import ContextVar
from types import FrameType
from typing import Any

from msgspec import Struct, structs

from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.engine import Engine
from tripcoil.guard.generators import is_working, owning_generator, running_generators
from tripcoil.guard.memory import LocalSession
from tripcoil.guard.running import running_call
from tripcoil.guard.tool_call import ToolCall


class Block(Struct, eq=False):
    """One entry into a session."""

    caller: AgentContext
    call: ToolCall | None  # that was running when it was entered
    entered_by: int  # the id of the task, or with none of the thread
    inside: tuple["Block", ...] = ()  # the generators' blocks that held when it was entered
    in_generator: bool = False
    generator: FrameType | None = None  # until the block is left


Blocks = tuple[Block, ...]  # outermost first

_inherited: ContextVar[Blocks] = ContextVar("tripcoil session", default=())
_by_generator: dict[FrameType, Blocks] = {}
asking_a_model: ContextVar[LocalSession | None] = ContextVar("tripcoil model call", default=None)  # under an adapter


def enter(caller: AgentContext, frame: FrameType) -> None:
    """`frame` is the one that called `__enter__`."""
    task = _current_task()
    inside = tuple(each for each in _resolve()[0] if each.in_generator)
    block = Block(caller, running_call.get(), id(task) if task else threading.get_ident(), inside)
    if generator := owning_generator(frame):
        block.in_generator, block.generator = True, generator
        _by_generator[generator] = (*_by_generator.get(generator, ()), block)
    if task and (generator or inside) and not isinstance(task.get_loop().get_task_factory(), _TaskFactory):
        task.get_loop().set_task_factory(_TaskFactory(task.get_loop().get_task_factory()))
    _inherited.set((*(each for each in _inherited.get() if each.generator or not each.in_generator), block))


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
        _inherited.set(tuple(each for each in inherited if each is not block))


def current_caller(engine: Engine | None) -> AgentContext | None:
    """The innermost: of a `with` block, or of the tool call that is running. With no engine, of any Guard."""
    block, call = None, running_call.get()
    for each in _resolve()[0]:
        if engine is None or each.caller.engine is engine:
            block = each
    if call is None or not (call.caller.engine is engine if engine else call.caller.labels):
        return block.caller if block else None
    # A tool may advance a generator whose block is older than the call.
    if block and (block.call is call or (block.in_generator and block.caller.memory is not call.caller.memory)):
        return block.caller
    return call.caller


def possible_sessions(engine: Engine) -> list[LocalSession]:
    """Those that the running code might be in, if that cannot be told."""
    return [block.caller.memory for block in _resolve()[1] if block.caller.engine is engine]


def manages_sessions() -> bool:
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
    doubtful = _doubtful(inherited, covered) + tuple(each for each in around_loop if each not in covered)
    if not doubtful:
        return plain, ()
    possible = (*plain[-1:], *doubtful)
    if all(each.caller.memory is possible[0].caller.memory for each in possible):
        working = (each for each in doubtful if (frame := each.generator) and is_working(frame))
        if blocks := (*plain, *working):
            return blocks, ()
    return (), possible


def _doubtful(inherited: Blocks, covered: Blocks) -> Blocks:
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


def _innermost_of(caller: AgentContext, blocks: Blocks) -> Block | None:
    return next((block for block in reversed(blocks) if block.caller is caller), None)


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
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
