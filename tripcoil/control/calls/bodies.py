"""What an agent with no Guard sends and gets back. docs/protocol.md describes each field."""

from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert

from tripcoil.collector.errors import Malformed
from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions.records import Name, Outcome
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Degrade, Risk
from tripcoil.detectors.prices import price

Tokens = Annotated[int, Meta(ge=0, le=10**9)]
Measure = Annotated[float, Meta(ge=0, le=1e7)]
Label = Annotated[str, Meta(max_length=512)]


class Usage(Struct):
    model: Label = ""
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cached_tokens: Tokens = 0
    cost_usd: Measure | None = None
    response_id: Label = ""
    prompt_tokens: Tokens = 0  # OpenAI's names, so that its object can be passed on as it is
    completion_tokens: Tokens = 0

    def __post_init__(self) -> None:
        self.input_tokens = self.input_tokens or self.prompt_tokens
        self.output_tokens = self.output_tokens or self.completion_tokens

    def cost(self, policy: Policy) -> float | None:
        if self.cost_usd is not None or not self.model:
            return self.cost_usd
        return price(policy, self.model, self.input_tokens, self.cached_tokens, self.output_tokens)


class About(Struct, kw_only=True):
    session: Name
    tool: Name | None = None
    arguments: Any = None
    call_id: Label | None = None
    workflow: Label | None = None
    tenant: Label | None = None
    user: Label | None = None
    agent: Label | None = None  # its name
    agent_id: Label | None = None  # its instance; by default, its name
    run: Label | None = None
    risk: Risk | None = None
    obey: bool = False  # the caller does whatever is answered, so the server may record that it did


class Check(About, kw_only=True):
    estimate: Usage | None = None
    transcript: list[str] | None = None  # the ids of the tool calls in it, where the agent's name is not known


class Report(About, kw_only=True):
    result: Any = None
    error: Any = None
    usage: dict[str, Any] | None = None
    text: str | None = None  # what the model said
    prompt: str | None = None  # a person spoke, and a turn begins
    done: bool = False  # the turn is over
    seconds: Measure = 0.0
    queued_seconds: Measure = 0.0
    claim: Label | None = None
    write_outcome: Outcome | None = None
    probe: Label | None = None
    outcome: Label | None = None  # the task's

    def used(self) -> Usage | None:
        """Tokens under other names would count as none, and a budget would never hold."""
        if self.usage and not self.usage.keys() & Usage.__struct_fields__:
            raise Malformed("`usage` has no known key; send input_tokens, output_tokens or cost_usd")
        try:
            return None if self.usage is None else convert(self.usage, Usage)
        except ValidationError as error:
            raise Malformed(f"in `usage`: {error}") from None


class Answer(Struct):
    action: str = "allow"
    reason: str = ""
    message: str = ""
    command: Command | None = None
    claim: str | None = None
    idempotency_key: str | None = None
    probe: str | None = None
    degrade: Degrade | None = None
    writes: dict[str, bool] = {}  # by name or glob, whether to refuse the tool while the server cannot be reached

    def order(self, command: Command) -> "Answer":
        self.action, self.reason, self.message, self.command = command.action, command.reason, command.message, command
        return self
