"""Large inputs are shared among processes. Nothing may show it but the time."""

import multiprocessing
import os
from functools import partial
from itertools import count

import pytest

from tests.otlp.requests import as_json, as_protobuf, span, traces
from tripcoil.collector.otlp import from_json
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import Policy
from tripcoil.tuning import TuningError, sources
from tripcoil.tuning.sources import FileSource, HistorySource, Window, replay_under
from tripcoil.tuning.workers import Workers

POLICY = Policy(loops=LoopSettings(embeddings=None))


def reports(source):
    (replay,) = replay_under(source, [POLICY])
    return [replay.history.report(summary) for summary in replay.history.summaries()]


def call(number, trace, session=None):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "pay", "error.type": "Declined"}
    attributes |= {"gen_ai.tool.call.arguments": "{}"} | ({"gen_ai.conversation.id": session} if session else {})
    return span(number, attributes, trace_id=bytes([trace]) * 16, parent_span_id=b"agent...")


def test_shards_give_one_processs_verdicts_and_warnings(history, monkeypatch, caplog):
    for number in range(4):
        history.working(f"calm-{number}")
        history.failing(f"stuck-{number}")
    file = history.traces()
    late = [as_json(traces(call(number, 7, "late" if number == 5 else None))) for number in range(1, 6)]
    file.write_bytes(b"\n".join([file.read_bytes(), *late, b'{"resourceSp']))
    alone, said = reports(FileSource([file])), caplog.messages
    caplog.clear()
    monkeypatch.setattr(sources, "WORTH_A_PROCESS", 1)
    monkeypatch.setattr(sources, "cores", lambda: 2)
    (replay,) = replay_under(FileSource([file]), [POLICY])
    monkeypatch.undo()
    assert caplog.messages == said != []
    shared = [replay.history.report(summary) for summary in replay.history.summaries()]
    assert {each["session"]: each for each in shared} == {each["session"]: each for each in alone}
    assert sum(bool(each["commands"]) for each in shared) >= 4
    assert [each["tool_calls"] for each in shared if each["session"] == "late"] == [5]
    assert reports(HistorySource(replay.history)) == shared


def test_files_are_merged_by_time(tmp_path):
    for name, numbers in {"a": (2, 4), "b": (1, 3)}.items():
        (tmp_path / name).write_bytes(b"\n".join(as_json(traces(call(number, 1, "s"))) for number in numbers))
    (replay,) = replay_under(FileSource([tmp_path]), [POLICY])
    assert [int(step.span_id, 16) for step in replay.history.steps("s")] == [1, 2, 3, 4]


@pytest.mark.parametrize("turns", [1, 6])
@pytest.mark.parametrize("protobuf", [False, True])
def test_one_session_is_read_whole_without_the_others(tmp_path, monkeypatch, protobuf, turns):
    """Only the last span of each trace names its session."""
    requests = [
        traces(call(10 * turn + number, turn, "ticket/7" * (number == 3)), call(10 * turn + number, 99, "other"))
        for turn in range(1, turns + 1)
        for number in range(1, 4)
    ]
    bodies = [len(body).to_bytes(4) + body for body in map(as_protobuf, requests)]
    (file := tmp_path / "traces").write_bytes(b"".join(bodies) if protobuf else b"\n".join(map(as_json, requests)))
    whole = next(each for each in reports(FileSource([file])) if each["session"] == "ticket/7")
    decoded, decode = set(), from_json._span
    monkeypatch.setattr(from_json, "_span", lambda *parts: decoded.add(parts[0].trace_id) or decode(*parts))
    assert reports(FileSource([file], Window(session="ticket/7"))) == [whole]
    assert whole["tool_calls"] == 3 * turns
    assert "63" * 16 not in decoded


def test_processes_end_when_their_items_are_no_longer_wanted():
    with Workers(2) as workers:
        numbers = workers.run([count])
        assert [next(numbers), next(numbers)] == [0, 1]
    assert multiprocessing.active_children() == []


def test_a_process_that_dies_is_not_taken_for_the_end_of_its_job():
    with pytest.raises(TuningError, match="killed"), Workers(2) as workers:
        list(workers.run([partial(os._exit, 0)]))
