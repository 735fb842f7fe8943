"""Agents' runs, generated or read from files, as the export requests of a fleet."""

import random
import time
from collections import deque
from functools import cache
from hashlib import sha256
from itertools import cycle, groupby, islice
from typing import NamedTuple

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.otlp.requests import pairs
from tripcoil.collector.files import read_batches
from tripcoil.collector.records import Batch, Span
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import Policy

AN_EXPORT = 12  # spans: six turns, which is what a fast agent does in an exporter's default 5 s
AT_ONCE = 200  # runs
BETWEEN_RUNS = 3600  # seconds of silence in a file
_SALT = 6  # characters


class Traffic(NamedTuple):
    name: str
    runs: list[list[Span]]

    @classmethod
    def of(cls, name, runs, spans):
        """About so many spans, in whole runs. Where there are too few, they come again under other ids."""
        chosen = []
        for number, run in enumerate(cycle(runs)):
            chosen.append(renewed(run, number))
            if (spans := spans - len(run)) <= 0:
                return cls(name, chosen)
        raise SystemExit(f"{name} holds no spans")

    def interleaved(self):
        """The spans as they would reach a server, with many runs taking turns to export."""
        waiting = map(iter, self.runs)
        running = deque(islice(waiting, AT_ONCE))
        while running:
            if export := list(islice(run := running.popleft(), AN_EXPORT)):
                yield from export
                running.append(run)
            else:
                running.extend(islice(waiting, 1))

    def batches(self, size):
        spans = self.interleaved()
        return list(iter(lambda: list(islice(spans, size)), []))


def recorded(path):
    """The runs in a file of OTLP traces, or in a folder's *.jsonl files, in no order. Logs are left out."""
    runs = list(_runs_in(sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]))
    random.Random(0).shuffle(runs)
    return runs


def _runs_in(files):
    for file in files:
        run = []
        for batch in read_batches([file]):
            for span in batch.spans:
                if run and span.start > run[-1].end + BETWEEN_RUNS:
                    yield run
                    run = []
                run.append(span)
        if run:
            yield run


def renewed(run, number):
    """A copy that has just ended, with its own ids for traces, sessions and calls."""
    steps = translate(Batch(run), Policy(), None)
    ids = {span.trace_id for span in run} | {each for step in steps for each in (step.session, step.call_id)}
    text = msgspec.json.encode(run, enc_hook=dict).decode()
    for old in sorted((each for each in ids if len(each) > _SALT), key=len, reverse=True):
        text = text.replace(old, old[:-_SALT] + sha256(f"{number} {old}".encode()).hexdigest()[:_SALT])
    copy, shift = msgspec.json.decode(text, type=list[Span]), time.time() - run[-1].end
    for span in copy:
        span.start, span.end = span.start + shift, span.end + shift
    return copy


def as_protobuf(spans):
    return ExportTraceServiceRequest(**_request(spans)).SerializeToString()


def as_json(spans):
    return msgspec.json.encode(_spelled_for_json(_request(spans)))


def _request(spans):
    groups = [
        {
            "resource": {"attributes": pairs(resource)},
            "scope_spans": [{"scope": {"name": scope}, "spans": [_fields(span) for span in group]}],
        }
        for (resource, scope), group in groupby(spans, lambda span: (span.resource, span.scope))
    ]
    return {"resource_spans": groups}


def _fields(span):
    return {
        "trace_id": bytes.fromhex(span.trace_id),
        "span_id": bytes.fromhex(span.span_id),
        "parent_span_id": bytes.fromhex(span.parent_id),
        "name": span.name,
        "start_time_unix_nano": int(span.start * 1e9),
        "end_time_unix_nano": int(span.end * 1e9),
        "attributes": pairs(span.attributes),
        "dropped_attributes_count": span.dropped_attributes,
        "events": [{"name": event.name, "attributes": pairs(event.attributes)} for event in span.events],
        "status": {"code": 2, "message": span.status_message} if span.failed else {},
    }


@cache
def _camel_case(key):
    return key[0] + key.title().replace("_", "")[1:]


def _spelled_for_json(value):
    if type(value) is dict:
        return {_camel_case(key): _spelled_for_json(each) for key, each in value.items()}
    if type(value) is list:
        return [_spelled_for_json(each) for each in value]
    return value.hex() if type(value) is bytes else value
