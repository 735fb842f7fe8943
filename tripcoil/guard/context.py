"""The session that the running code is in. Tasks inherit it; a thread enters the session itself."""

from contextvars import ContextVar

from msgspec import Struct

from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.engine import Engine
from tripcoil.guard.memory import LocalSession
from tripcoil.guard.running import running_call
from tripcoil.guard.tool_call import ToolCall


class Frame(Struct, frozen=True, eq=False):
    caller: AgentContext
    labels: dict[str, str]  # for spans
    call: ToolCall | None  # that was running when the block was entered
    outer: "Frame | None"


current_frame: ContextVar[Frame | None] = ContextVar("tripcoil session", default=None)
asking_a_model: ContextVar[LocalSession | None] = ContextVar("tripcoil model call", default=None)  # under an adapter


def current_caller(engine: Engine) -> AgentContext | None:
    """The innermost: of a `with` block, or of the tool call that is running."""
    frame, call = current_frame.get(), running_call.get()
    while frame and frame.caller.engine is not engine:
        frame = frame.outer
    if call and call.caller.engine is engine and (frame is None or frame.call is not call):
        return call.caller
    return frame.caller if frame else None
