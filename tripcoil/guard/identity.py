"""What tells one write from another, where its arguments are objects that print only their address."""

import sys
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from weakref import finalize

import msgspec

from tripcoil.detectors.content.signature import plain

_SCALARS = (str, int, float, bool, type(None))
_FRAMEWORKS = (
    *("agent_framework.", "agents.", "autogen_core.", "crewai.", "fastmcp.", "google.adk.", "langchain.", "langgraph."),
    *("livekit.agents.", "llama_index.", "mcp.", "pydantic_ai.", "semantic_kernel.", "strands.", "workflows."),
)
_CONTEXTS = ("Context", "ContextWrapper", "Runtime", "CancellationToken")
_receivers: dict[int, str] = {}  # by id(), since a receiver need not be hashable


@lru_cache(256)
def is_run_context(kind: type) -> bool:
    """What a framework hands to every tool. It is new at each call, and says nothing of what the call does."""
    return any(
        base.__name__.endswith(_CONTEXTS) and base.__module__.startswith(_FRAMEWORKS) and _is_installed(base)
        for base in kind.__mro__
    )


def _is_installed(kind: type) -> bool:
    """An application may well have a package of its own named `agents`."""
    return "-packages" in (getattr(sys.modules.get(kind.__module__), "__file__", None) or "")


def by_value(arguments: object, receiver: object) -> object:
    if not isinstance(arguments, dict):
        return arguments
    if receiver is not None:
        arguments = {**arguments, "self": _mark_of(receiver)}
    return {name: value if type(value) in _SCALARS else _expanded(value) for name, value in arguments.items()}


def _expanded(value: object) -> object:
    try:
        return msgspec.to_builtins(value, enc_hook=_public_fields, order="deterministic")
    except Exception:  # circular, or it raises when it is read
        return value


def _public_fields(value: object) -> object:
    kind = type(value)
    if kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__:
        return plain(value)
    return {name: each for name, each in _fields(value).items() if not name.startswith("_")} or plain(value)


def _mark_of(receiver: object) -> str:
    """Its class, and its names and numbers when first seen. Writes change those, which would make a repeat look new."""
    if (mark := _receivers.get(id(receiver))) is None:
        fields = sorted((name, each) for name, each in _fields(receiver).items() if type(each) in (str, int))
        kind = receiver if isinstance(receiver, type) else type(receiver)
        mark = sha256(ascii([kind.__qualname__, fields]).encode()).hexdigest()[:12]
        with suppress(TypeError):  # with no weak reference, its id could come to mean another object
            finalize(receiver, _receivers.pop, id(receiver), None)
            _receivers[id(receiver)] = mark
    return mark


def _fields(value: object) -> dict[str, object]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()) if name[:2] != "__"]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
