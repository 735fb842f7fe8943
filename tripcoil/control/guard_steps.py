"""`POST /v1/steps`: a Guard's steps, and the commands that it issued for them. All of it is validated."""

import time
from datetime import UTC
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Raw, Struct, structs

from tripcoil.collector.errors import Malformed
from tripcoil.collector.records import Batch
from tripcoil.control.access import ApiToken, Forbidden
from tripcoil.control.service import ControlService
from tripcoil.control.web import Routes, body
from tripcoil.detectors.budgets.limits import SESSION_TTL
from tripcoil.detectors.command import OF_ONE_SESSION, Action, Command
from tripcoil.detectors.command_builder import as_datetime, guard_command_id
from tripcoil.detectors.guard_matching import GUARD
from tripcoil.detectors.rule_names import RuleKind
from tripcoil.detectors.session_key import MAX_NAME, SessionKey
from tripcoil.detectors.step import Kind, LinkFlags, Step
from tripcoil.streams.stage import SESSIONS, ControlRecord, Outbox

MAX_RECORDS = 1000
MAX_RECORD = 64 * 1024  # bytes
MAX_NESTED = 200  # lists and maps in a command's evidence
LATEST = 1e10  # Unix seconds
SAME_CLOCK = 2.0  # a smaller difference may be the request's time on the way
JUDGED_WITHIN = 1.5  # seconds; a Guard sends in the background, so it can wait longer than a hook

_decode = msgspec.json.Decoder(tuple[Step, Command | None]).decode
routes = Routes()


class StepUpload(Struct):
    now: Annotated[float, Meta(ge=0, le=LATEST)]  # by the Guard's clock
    records: Annotated[list[Raw], Meta(max_length=MAX_RECORDS)]  # `[step, null]`, or `[step, a command it triggered]`
    traced: bool = False  # its process may export spans, whose times cannot be corrected
    run: Annotated[str, Meta(max_length=MAX_NAME)] = ""


class _CheckedEvidence(Struct):
    """The fields of a command's evidence that the server computes with."""

    used: float = 0.0
    limit: float = 0.0
    per: str = ""
    probe_at: None = None
    budgets: None = None


@routes.post("/v1/steps", "agent")
async def take_steps(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    """If one record is refused, the others are still taken."""
    upload, out, now = await body(request, StepUpload), Outbox(), time.time()
    error = now - upload.now if abs(now - upload.now) > SAME_CLOCK else 0.0
    compiled, capped = control.policy.compiled, set()
    refusal: Exception | None = None
    for record in upload.records:
        try:
            step, command = _read(record)
        except (ValueError, OverflowError, RecursionError) as problem:
            refusal = Malformed(f"a record cannot be read: {problem}")
            continue
        _set_server_fields(step, upload, now, 0.0 if upload.traced else error, compiled.policy.excerpts)
        if not token.filter_steps([step], Batch()):
            refusal = Forbidden("the token does not cover a step's workflow or tenant")
        elif command:
            out.forwards.append((SESSIONS, step.session, ControlRecord(_normalized(command, step, error), step)))
        else:
            out.send_steps([step])
            if not step.link and any(
                limit.per == "session" for limit in compiled.rules_for(step.workflow).limits_for(step)
            ):
                capped.add((step.session, step.tenant, step.user, step.workflow, step.service))
    await control.host.publish(out)
    await control.until_judged((SessionKey(*names) for names in capped), now, token, JUDGED_WITHIN)
    if refusal:
        raise refusal
    return {}


def _read(record: Raw) -> tuple[Step, Command | None]:
    if len(record) > MAX_RECORD:
        raise ValueError(f"it has over {MAX_RECORD:,} bytes")
    step, command = _decode(record)
    msgspec.msgpack.encode((step, command))  # the store takes no number of over 64 bits
    if step.kind > Kind.END or (command is None and (step.tool is None) == (step.kind is Kind.TOOL)):
        raise ValueError("it is not a model call, a tool call with its digests, a prompt or an end")
    names = step.session, step.span_id, step.workflow, step.tenant, step.user, step.service, step.guard_trace
    if not (step.session and step.span_id) or max(map(len, names)) > MAX_NAME:
        raise ValueError(f"it needs a session and an id, and names have up to {MAX_NAME} characters")
    amounts = step.start, step.end, step.turn, step.queued, step.cost_usd or 0.0
    tokens = step.input_tokens, step.cached_tokens, step.output_tokens, step.estimated_tokens
    if not (all(0 <= each <= LATEST for each in amounts) and all(0 <= each < 10**12 for each in tokens)):
        raise ValueError("a time, a cost or a count of tokens is out of range")
    if step.risk not in (None, 0, 1, 2, 3, 4) or not {step.estimated_calls, step.stated_calls} <= {0, 1}:
        raise ValueError("a risk class is 0 to 4, and a step is one call")
    if command:
        is_release = command.action is Action.RELEASE
        if command.scope not in OF_ONE_SESSION or command.is_override or is_release != bool(command.releases):
            raise ValueError("a Guard's own commands are for one session, and none is an override")
        if sum(map(msgspec.json.encode(command.evidence).count, (b"[", b"{"))) > MAX_NESTED:
            raise ValueError(f"a command's evidence may have {MAX_NESTED} lists and maps")
        if not is_release:
            msgspec.convert(command.evidence, _CheckedEvidence)
    return step, command


def _set_server_fields(step: Step, upload: StepUpload, now: float, shift: float, excerpts: bool) -> None:
    """Overwrites the fields that only the server may set, and corrects the step's clock."""
    step.source, step.received, step.run, step.trace_id, step.trailing_seconds = GUARD, now, upload.run, "", 0.0
    step.relinked, step.usage_only, step.call_counts, step.token_scope = False, False, (0, 0), None
    # A session that is named after its trace goes wherever the trace's spans go.
    step.link, step.link_flags = (step.session, LinkFlags.PROVISIONAL) if step.link else ("", 0)
    step.end = min(max(step.end + shift, 0.0), LATEST)
    step.start = min(max(step.start + shift, 0.0), step.end)  # `turn` stays, since it names the turn in every request
    step.name, step.agent, step.agent_name = step.name[:MAX_NAME], step.agent[:MAX_NAME], step.agent_name[:MAX_NAME]
    if not excerpts:  # a Guard goes by its own policy until it has the server's
        step.tool = step.tool and structs.replace(step.tool, arguments_excerpt="", result_excerpt="")
        step.said = step.said and structs.replace(step.said, excerpt="")


def _normalized(command: Command, step: Step, clock_error: float) -> Command:
    """A Guard's refusal of a write is recorded but never put in force, since claims decide on writes."""
    ends = command.expires_at.replace(tzinfo=command.expires_at.tzinfo or UTC).timestamp() + clock_error
    longest = 0.0 if command.kind is RuleKind.RISK else SESSION_TTL
    return structs.replace(
        command,
        id=guard_command_id(step, command.rule, command.action, command.releases),
        span_id=step.span_id,
        step_time=as_datetime(step.end),
        expires_at=as_datetime(min(max(ends, 0.0), step.received + longest)),
        evidence={} if command.releases else command.evidence,
    )
