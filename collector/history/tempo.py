"""OTLP in other spellings: Tempo's replies and Grafana's downloads of them, and Jaeger's API v3."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from tripcoil.collector.errors import Malformed
from tripcoil.collector.history.fields import Record
from tripcoil.collector.otlp import from_json
from tripcoil.collector.records import Span

_RENAMED = {"batches": "resourceSpans", "instrumentationLibrarySpans": "scopeSpans", "instrumentationLibrary": "scope"}


def read(record: Record) -> list[Span] | None:
    if not record.keys() & {"batches", "resourceSpans", "resource_spans"}:
        return None
    batch = from_json.any_signal(msgspec.json.encode(_respelled(record)))
    if batch.rejected and not batch.spans:
        raise Malformed(batch.complaint)
    return batch.spans


def _respelled(value: Any) -> Any:
    if type(value) is list:
        return list(map(_respelled, value))
    if type(value) is not dict:
        return value
    fields = {_spelling(key): _respelled(each) for key, each in value.items() if each is not None}
    if type(trace := fields.get("traceId")) is str and not trace.endswith("="):  # Tempo drops leading zeros
        fields["traceId"] = trace.zfill(32)
    return fields


@lru_cache(512)
def _spelling(key: str) -> str:
    key = re.sub(r"_(.)", lambda found: found[1].upper(), key)
    return _RENAMED.get(key, key)
