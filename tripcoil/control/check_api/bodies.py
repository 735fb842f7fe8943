"""What an agent with no Guard sends and gets back. docs/protocol.md describes each field."""

from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert

from tripcoil.collector.errors import Malformed
from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions.records import Name, Outcome
from tripcoil.detectors.policy.schema import Degrade, Risk
from tripcoil.detectors.prices import Model
from tripcoil.detectors.session_key import clean_name
from tripcoil.detectors.usage import MAX_TOKENS, TOKEN_KEYS, USAGE_KEYS, Usage, read_usage

Measure = Annotated[float, Meta(ge=0, le=1e7)]
Label = Annotated[str, Meta(max_length=512)]


class _OwnUsage(Struct):
    """The keys that a usage object may have besides a provider's own."""

    model: Label | None = None
    provider: Label | None = None
    response_id: Label | None = None
    cost_usd: Measure | None = None


class Used(Struct):
    """What a call used, or is expected to."""

    model: Model
    usage: Usage
    response_id: str = ""
    cost_usd: float | None = None  # the caller's word, which no price overrules


def read_used(given: dict[str, Any] | None, field: str) -> Used | None:
    """Tokens that cannot be read are refused: they would count as none."""
    if given is None:
        return None
    if given and not given.keys() & {*USAGE_KEYS, *_OwnUsage.__struct_fields__}:
        raise Malformed(f"`{field}` has no known key; send input_tokens, output_tokens or cost_usd")
    try:
        own = convert(given, _OwnUsage)
    except ValidationError as error:
        raise Malformed(f"in `{field}`: {error}") from None
    for key in given.keys() & TOKEN_KEYS:
        if (count := given[key]) is not None and not (type(count) in (int, float) and 0 <= count <= MAX_TOKENS):
            raise Malformed(f"in `{field}`: `{key}` must be a number from 0 to {MAX_TOKENS:,}")
    model = Model(own.model or "", own.provider or "")
    return Used(model, read_usage(given, model.name), own.response_id or "", own.cost_usd)


class CallContext(Struct, kw_only=True):
    session: Any  # text or a number
    tool: Name | None = None
    arguments: Any = None
    call_id: Label | None = None
    workflow: Any = None
    tenant: Any = None
    user: Any = None
    agent: Label | None = None  # its name
    agent_id: Label | None = None  # its instance; by default, its name
    run: Label | None = None
    risk: Risk | None = None
    obey: bool = False  # the caller does whatever is answered, so the server may record that it did

    def __post_init__(self) -> None:
        for field in ("session", "workflow", "tenant", "user"):
            if type(value := getattr(self, field)) not in (str, int, float, type(None)):
                raise ValueError(f"`{field}` must be text or a number")
            setattr(self, field, clean_name(value))
        if not self.session:
            raise ValueError("`session` must not be empty")


class Check(CallContext, kw_only=True):
    estimate: dict[str, Any] | None = None
    sends_key: bool = False  # the tool gives the idempotency key to its provider, so it may be retried with it
    transcript: list[str] | None = None  # the ids of the tool calls in it, where the agent's name is not known


class Report(CallContext, kw_only=True):
    result: Any = None
    error: Any = None
    usage: dict[str, Any] | None = None
    text: str | None = None  # what the model said
    asked_tools: Annotated[list[Label], Meta(max_length=1000)] | None = None  # by the model; [] if it only talked
    agent_done: bool = False  # this sub-agent has ended, and the turn goes on
    prompt: str | None = None  # a person spoke, and a turn begins
    done: bool = False  # the turn is over
    seconds: Measure = 0.0
    queued_seconds: Measure = 0.0
    claim: Label | None = None
    write_outcome: Outcome | None = None
    probe: Label | None = None
    outcome: Label | None = None  # the task's


class CheckResponse(Struct):
    action: str = "allow"
    reason: str = ""
    message: str = ""
    command: Command | None = None
    claim: str | None = None
    idempotency_key: str | None = None
    probe: str | None = None
    degrade: Degrade | None = None
    writes: dict[str, bool] = {}  # by name or glob, whether to refuse the tool while the server cannot be reached

    def with_command(self, command: Command) -> "CheckResponse":
        self.action, self.reason, self.message, self.command = command.action, command.reason, command.message, command
        return self
