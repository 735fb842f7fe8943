"""LangSmith's runs: from its API, SDKs and command line, and as the SDKs send them, in a `post` and a `patch`."""

from tripcoil.collector.dialects.values import dig, first, name, text
from tripcoil.collector.history.fields import Record, hex_id, mapping, present, seconds, structure
from tripcoil.collector.records import Span

_TOKENS = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens", "total_tokens": "total_tokens"}


def read(run: Record) -> list[Span] | None:
    """A run's own `session_id` is its project's. The conversation's is in its metadata."""
    if not run.keys() & {"run_type", "dotted_order", "parent_run_id"} or not (id := first(run.get, ("id", "run_id"))):
        return None
    extra, inputs, tokens = mapping(run.get("extra")), structure(run.get("inputs")), mapping(run.get("token_usage"))
    metadata = mapping(extra.get("metadata") or run.get("metadata") or run.get("custom_metadata"))
    if run.get("run_type") == "tool" and type(inputs) is dict and inputs.keys() == {"input"}:
        inputs = mapping(inputs["input"]) or inputs
    parameters = mapping(extra.get("invocation_params"))
    attributes = {
        "langsmith.span.kind": name(run.get("run_type")).lower() or None,
        "langsmith.metadata.thread_id": run.get("thread_id"),
        **{f"langsmith.metadata.{key}": value for key, value in metadata.items()},
        "gen_ai.prompt": inputs,
        "gen_ai.completion": structure(run.get("outputs")),
        "gen_ai.request.model": metadata.get("ls_model_name") or first(parameters.get, ("model", "model_name")),
        "gen_ai.tool.call.id": extra.get("tool_call_id"),
        **{f"gen_ai.usage.{ours}": run.get(theirs) or tokens.get(theirs) for theirs, ours in _TOKENS.items()},
        "gen_ai.usage.cache_read.input_tokens": mapping(run.get("prompt_token_details")).get("cache_read"),
        "gen_ai.usage.cost": run.get("total_cost") or dig(run, "costs", "total_cost"),
    }
    root = text(run.get("dotted_order")).partition(".")[0].partition("Z")[2]
    trace = run.get("trace_id") or root or dig(run, "parent_run_ids", 0) or run.get("parent_run_id") or id
    ids = hex_id(trace, 32), hex_id(id, 16), hex_id(run.get("parent_run_id"), 16)
    times, error = (seconds(run.get("start_time")), seconds(run.get("end_time"))), text(run.get("error"))
    resource = present({"service.name": run.get("session_name") or metadata.get("LANGSMITH_PROJECT")})
    return [Span(*ids, text(run.get("name")), *times, present(attributes), resource, "langsmith", bool(error), error)]
