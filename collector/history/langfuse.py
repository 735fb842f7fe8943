"""Langfuse's traces and observations: from its API and SDKs, the UI's downloads and the export to blob storage."""

from functools import lru_cache
from typing import Any

from tripcoil.collector.dialects.values import decoded, dig, first, name, text
from tripcoil.collector.history.fields import Record, hex_id, mapping, present, seconds, structure
from tripcoil.collector.records import Span

_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_OWN = "langfuse.observation."


def read(record: Record) -> list[Span] | None:
    row = {_spelling(key): value for key, value in record.items()}
    get = row.get
    labels = present({"session.id": get("sessionid") or None, "user.id": get("userid") or None})
    if {"traceid", "type", "starttime"} <= row.keys():
        return [_observation(row, labels)]
    if {"id", "timestamp", "sessionid"} <= row.keys() and "traceid" not in row:  # a trace; a score has a trace id
        return [Span(hex_id(row["id"], 32), "", "", "", 0, 0, labels, _service(get("name")), "")]
    return None


@lru_cache(512)
def _spelling(key: str) -> str:
    return key.replace("_", "").replace(" ", "").lower()


def _observation(row: Record, labels: Record) -> Span:
    """Langfuse keeps the attributes of another instrumentation's span in the metadata, without the content."""
    get, metadata = row.get, mapping(row.get("metadata"))
    original, kind = _under(metadata, "attributes"), name(row["type"]).lower()
    tool = first(original.get, _TOOL_NAMES)
    kind = "tool" if tool and kind == "span" else kind
    own = {
        "type": kind,
        "input": (kind == "tool" and mapping(metadata.get("inputs"))) or structure(get("input")),
        "output": decoded(decoded(get("output"))),
        "model.name": first(get, ("model", "providedmodelname")),
        "usage_details": mapping(get("usagedetails")) or _early_usage(row),
        "cost_details": mapping(get("costdetails")) or {"total": first(get, ("calculatedtotalcost", "totalcost"))},
        "level": get("level"),
        "status_message": get("statusmessage"),
        "prompt.version": get("promptversion"),
        **{f"metadata.{key}": value for key, value in metadata.items() if type(value) is not dict},
    }
    attributes = original | labels | {_OWN + key: value for key, value in own.items()} | {"gen_ai.tool.name": tool}
    resource = _under(metadata, "resourceAttributes")
    if name(resource.get("service.name") or "unknown_service").startswith("unknown_service"):
        resource = {key: value for key, value in resource.items() if key != "service.name"} | _service(get("tracename"))
    ids = hex_id(row["traceid"], 32), hex_id(row["id"], 16), hex_id(get("parentobservationid"), 16)
    times = seconds(row["starttime"]), seconds(get("endtime"))
    return Span(*ids, text(get("name")), *times, present(attributes), resource, "langfuse-sdk")


def _under(metadata: Record, key: str) -> Record:
    """Some exports flatten the metadata."""
    flat = {inner.removeprefix(key + "."): value for inner, value in metadata.items() if inner.startswith(key + ".")}
    return flat | mapping(metadata.get(key))


def _service(trace_name: Any) -> Record:
    return {"service.name": trace_name} if trace_name else {}


def _early_usage(row: Record) -> Record:
    usage = mapping(row.get("usage"))
    return {
        side: dig(usage, side) or first(row.get, (f"{other}tokens", f"{side}usage", f"{side}tokens"))
        for side, other in (("input", "prompt"), ("output", "completion"))
    }
