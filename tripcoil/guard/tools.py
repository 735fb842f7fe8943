"""A tool's declaration, and the record of a write that ran."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

from msgspec import Struct

from tripcoil.detectors.content.signature import is_plain, written_ahead
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.policy.schema import Risk


class Effect(Struct, eq=False, kw_only=True):
    """A write that ran in this process."""

    tool: str
    arguments: Any
    result: Any
    idempotency_key: str
    state: Outcome  # committed, unknown or compensated
    at: float
    _claim: Claim | None = None
    _undo: Callable[["Effect"], object] | None = None
    _answers: str | None = None  # the instance of a receiver whose retry the result may answer; None if it may not


class ToolSpec(Struct):
    """What a decorator or a framework says of a tool."""

    name: str
    risk: int | None = None
    compensate: Callable[[Effect], object] | None = None
    not_committed: tuple[type[BaseException], ...] = ()
    defaults: dict[str, object] = {}
    takes_key: bool = False  # it has a parameter named `idempotency_key`
    closure: str = ""  # tells apart functions that one factory made
    warned: bool = False  # that its repeats cannot be recognised

    def without_defaults(self, arguments: object) -> object:
        """Omitting a default and passing it make the same call."""
        defaults = self.defaults
        if not isinstance(arguments, dict) or defaults.keys().isdisjoint(arguments):
            return arguments
        return {
            name: value for name, value in arguments.items() if not (name in defaults and _same(value, defaults[name]))
        }


def _same(value: object, default: object) -> bool:
    if type(default) in (list, dict) and default and is_plain(default):
        default = written_ahead(default)  # as an argument is
    return type(value) is type(default) and value == default


def declared_risk(risk: Risk | None, annotations: object = None) -> int | None:
    """MCP annotations are hints from a server that may not be trusted, so they yield at most R2."""
    if risk is not None:
        if risk not in get_args(Risk):
            raise ValueError(f"risk must be one of {', '.join(get_args(Risk))}, not {risk!r}")
        return int(risk[1])
    if annotations is None:
        return None
    hints = annotations if isinstance(annotations, Mapping) else vars(annotations)
    if not hints.get("readOnlyHint", hints.get("read_only_hint")):
        return 2
    return 0 if hints.get("openWorldHint", hints.get("open_world_hint")) is False else 1
