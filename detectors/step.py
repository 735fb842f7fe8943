"""The one record that the core reads. Whole prompts and results never get this far."""

from enum import IntEnum

from msgspec import Struct

from tripcoil.detectors.content import TextContent, ToolContent

TokenScope = tuple[tuple[str, ...], tuple[str, ...]]  # globs of workflows and of tenants; none means all
# The words in which applications and labels give a task's outcome.
OUTCOMES = {
    **dict.fromkeys(["success", "succeeded", "successful", "ok", "resolved", "completed", "passed", "true"], "success"),
    **dict.fromkeys(["failure", "failed", "fail", "error", "unresolved", "false"], "failure"),
}


class Kind(IntEnum):
    MODEL = 1
    TOOL = 2
    USER = 3  # a person spoke, where the source says so outright
    END = 4  # an agent's span ended, or with no parent the whole run
    LINK = 5  # only tells the linker something, and never reaches a session
    MOVED = 6  # this session's steps turned out to belong to the session in `name`


class LinkFlags:
    """What the collector tells the linker about a step. Plain integers, since IntFlag's operators are slow."""

    IN_WRAPPER = 1  # `agent` is only the span around one round of the loop, whose parent is not yet known
    ENDS_WRAPPER = 2  # the wrapper span `span_id` has ended, and its parent is `agent`
    MAYBE_SUB_SESSION = 4  # `session` may be an id that the framework generated for a sub-agent
    PROVISIONAL = 8  # `session` is another trace's id, used until the real id is known
    NEW_CONVERSATION = 16  # the first call of a conversation; an earlier one may have had the same link key
    FROM_PEER = 32  # sent by the link key in `name`, which needs no reply


class Step(Struct, array_like=True, gc=False, tag="step"):
    """Stored by position: add fields at the end, with a default. Times are Unix seconds."""

    kind: Kind
    trace_id: str
    span_id: str
    start: float
    end: float
    received: float  # the collector's clock; in replay, the span's end
    session: str = ""  # the conversation id, else the trace id
    link: str = ""  # set while the linker must still see this step, to the key that it goes by
    parent_id: str = ""
    workflow: str = ""
    tenant: str = ""
    user: str = ""
    agent: str = ""  # the agent instance: siblings of one name differ here
    agent_name: str = ""
    name: str = ""  # of the tool or the model
    call_id: str = ""  # the tool call's id, or the model response's
    source: str = ""  # who reported it; two sources with one `call_id` report one call
    failed: bool = False
    refused: bool = False  # tripcoil refused it, so it never ran
    input_tokens: int = 0  # including cached ones
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None  # of a model call, None only in steps stored before there were estimates
    tool: ToolContent | None = None  # on every tool step
    said: TextContent | None = None  # the model's text
    prompt: TextContent | None = None  # the user message that this model call is the first to answer
    asked: tuple[str, ...] | None = None  # the tools that the model asked for; None if unknown
    risk: int | None = None  # as the tool declares it; the policy has the last word
    queued: float = 0.0  # seconds spent waiting before the work began
    template: str = ""  # the prompt template's version
    outcome: str = ""  # the task's, as the application reports it
    relinked: bool = False  # already judged once under its trace
    usage_only: bool = False  # only adds to the ledger: a second report's tokens, or a relinked session's older totals
    call_counts: tuple[int, int] = (0, 0)  # the model and tool calls that a usage-only step stands for
    link_flags: int = 0  # LinkFlags
    run: str = ""  # names the process, if `tripcoil run` started it
    token_scope: TokenScope | None = None  # what its sender's token is confined to
    paused: bool = False  # it was refused for an outage, a rate limit or an approval
    turn: float = 0.0  # when its turn began, if the application says so; a later value starts a new turn
    nested: bool = False  # code asked for it, not a model, so it is no part of a loop: a tool in a tool, an embedding
    trailing_seconds: float = 0.0  # seconds that its span stayed open after `end`, around the tools that it asked for
    estimated_calls: int = 0  # 1 if its cost is an estimate; -1 in a usage-only step that replaces one
    estimated_tokens: int = 0  # what budgets count in place of usage that was not reported
    host: int = 0  # a hash of the process whose clock timed it
    asked_ids: tuple[int, ...] = ()  # hashes of the call ids in `asked`; 0 for an id that may come again
    answers: int = 0  # the same, of the tool call whose result is the last message that the model was sent
    claimed: bool = False  # it is a write that was granted before it ran
    stated_calls: int = 0  # 1 if its source stated the cost
    depth: int = 0  # of its agent, where the source knows that it is a sub-agent's sub-agent
    service: str = ""  # OpenTelemetry's `service.name`
    guard_trace: str = ""  # a Guard's steps have no `trace_id`; this one only helps to find their session
    linked: bool = False  # it came by way of the linker's topic, so steps that skipped that may have overtaken it
    incomplete: bool = False  # a tool call with content missing, which a later report of it may have

    @property
    def unpriced_calls(self) -> int:
        return self.estimated_calls or int(self.cost_usd is None and self.kind is Kind.MODEL and not self.usage_only)
