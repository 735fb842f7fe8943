import codecs
import csv
import gzip
import io
import json
import random
import re

import pytest

from tests.history import saved
from tests.history.saved import LOOPED, ROUNDS, TRACE, iso, lines, replayed, totals, write
from tripcoil.collector.files import FileReader, read_batches, zstd
from tripcoil.collector.history import pieces


def indented(value):
    return json.dumps(value, indent=2)


def as_csv(rows, cell=lambda value: json.dumps(value) if type(value) is dict else value, **options):
    rows, text = list(rows), io.StringIO()
    writer = csv.DictWriter(text, list({key: 0 for row in rows for key in row}), lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def snake(row):
    return {re.sub("[A-Z]", lambda found: "_" + found[0].lower(), key): value for key, value in row.items()}


def frame_rows():
    for span in saved.phoenix_spans():
        nested = {f"{key}.{inner}": each for key in ("context", "attributes") for inner, each in span.pop(key).items()}
        yield span | nested


def nested(attributes):
    tree = {}
    for key, value in attributes.items():
        *path, last = key.split(".")
        branch = tree
        for part in path:
            branch = branch.setdefault(part, {})
        branch[last] = value
    return tree


def posts_and_patches():
    late = ("end_time", "error", "prompt_tokens", "completion_tokens")
    for run in saved.langsmith_runs():
        yield {"id": run["id"], "trace_id": TRACE, "parent_run_id": saved.ROOT} | {key: run.pop(key) for key in late}
        yield run


LANGFUSE_TRACE = {"id": TRACE, "timestamp": iso(0), "sessionId": "s1", "name": "builder"}
ROWS, FRAME = list(saved.langfuse_rows()), list(frame_rows())
SPANS = [{"spans": list(saved.otlp_spans())}]
FORMS = {
    "Claude Code": lines(saved.claude_code()),
    "Claude Code, each record twice": lines([*saved.claude_code(), *saved.claude_code()]),
    "Claude Code's stream": lines(
        {"type": each["type"], "message": each["message"], "session_id": "s1"} for each in saved.claude_code()
    ),
    "Codex": lines(saved.codex()),
    "Codex, usage first": lines(saved.codex(usage_first=True)),
    "Gemini CLI's log": lines(saved.gemini_log()),
    "Gemini CLI's document": indented({"sessionId": "s1", "projectHash": "p", "messages": [*saved.gemini_messages()]}),
    "ATIF": indented(saved.atif()),
    "ATIF with no times": json.dumps(saved.atif(timed=False)),
    "Langfuse's trace": indented(LANGFUSE_TRACE | {"observations": ROWS}),
    "Langfuse's download": indented({"trace": LANGFUSE_TRACE, "observations": ROWS}),
    "Langfuse's pages": lines({"data": rows, "meta": {}} for rows in (ROWS[:5], ROWS[4:], [LANGFUSE_TRACE], [])),
    "Langfuse's blobs": lines(map(snake, saved.langfuse_rows(sessionId="s1"))),
    "Langfuse's CSV": as_csv(saved.langfuse_rows(sessionId="s1")),
    "Langfuse's CSV of JSON": as_csv(saved.langfuse_rows(sessionId="s1"), json.dumps),
    "LangSmith's query": indented({"runs": list(saved.langsmith_runs()), "cursors": {}}),
    "LangSmith's tree": json.dumps(
        {"id": saved.ROOT, "trace_id": TRACE, "run_type": "chain", "start_time": iso(0), "end_time": iso(99)}
        | {"child_runs": list(saved.langsmith_runs())}
    ),
    "LangSmith's posts and patches": lines(posts_and_patches()),
    "LangSmith's CSV from pandas": as_csv(saved.langsmith_runs(), lambda value: value, delimiter=";"),
    "Phoenix's API": json.dumps({"data": list(saved.phoenix_spans()), "next_cursor": None}),
    "Phoenix, nested": lines(each | {"attributes": nested(each["attributes"])} for each in saved.phoenix_spans()),
    "Phoenix's frame": indented(FRAME),
    "Phoenix's frame by column": json.dumps(
        {key: {str(n): row.get(key) for n, row in enumerate(FRAME)} for key in FRAME[0] | FRAME[1]}
    ),
    "Phoenix's frame by index": json.dumps({row["context.span_id"]: row for row in FRAME}),
    "Langfuse's frame, split": json.dumps(
        {"columns": [*ROWS[0], "sessionId"], "data": [[*row.values(), "s1"] for row in ROWS]}
    ),
    "Phoenix's CSV": as_csv(FRAME),
    "Phoenix's OTLP": json.dumps({"data": list(map(snake, saved.otlp_spans()))}),
    "Jaeger's reply": indented({"data": [saved.jaeger_trace()], "errors": None}),
    "Jaeger's trace": json.dumps(saved.jaeger_trace()),
    "Jaeger's API v3": json.dumps({"result": {"resourceSpans": [{"scopeSpans": SPANS}]}}),
    "Tempo": indented({"batches": [{"instrumentationLibrarySpans": SPANS}]}),
    "Tempo's API v2": json.dumps({"trace": {"resourceSpans": [{"scopeSpans": SPANS}]}, "metrics": {}}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_run(tmp_path, caplog, form):
    (file := tmp_path / "history").write_text(FORMS[form])
    assert {session: totals(report) for session, report in replayed(file).items()} == {"s1": LOOPED}
    plain = list(read_batches([file]))
    file.write_bytes(gzip.compress(codecs.BOM_UTF8 + f"\n{FORMS[form]}".replace("\n", "\r\n\r\n").encode()))
    assert list(read_batches([file])) == plain
    whole = FORMS[form].encode()
    file.write_bytes(zstd.compress(whole[:5000]) + zstd.compress(whole[5000:]))
    assert list(read_batches([file])) == plain
    assert not caplog.records


def test_damage_anywhere_is_named_and_never_raised(tmp_path):
    chance, file = random.Random(1), tmp_path / "history"
    values = ["null", "7", '"x"', "[]", "{}", "[1]", "1e99", "true", "[{}]"]
    for text in FORMS.values():
        places = [found.span(1) for found in re.finditer(r'": ("[^"\\]*"|\d+)', text)] or [(len(text) // 2,) * 2]
        for start, end in chance.choices(places, k=6):
            file.write_text(text[:start] + chance.choice(values) + text[end:][: chance.choice([None, 99])])
            reader = FileReader(file)
            assert list(reader) or reader.problems or reader.found
            assert all(problem.startswith(str(file)) for problem in reader.problems)


def test_a_long_reply_is_read_row_by_row(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pieces, "_CHUNK", 50)
    monkeypatch.setattr(pieces, "_MAX_WHOLE", 1000)
    (file := tmp_path / "reply").write_text(FORMS["Phoenix's API"])
    assert [len(batch.spans) for batch in FileReader(file)] == [1] * 2 * ROUNDS
    assert not caplog.records


def test_a_folder_may_mix_formats_pages_and_other_files(tmp_path, caplog):
    write(tmp_path / "a/rollout.jsonl", saved.codex("codex"))
    for number, rows in enumerate([ROWS[:5], ROWS[5:], [LANGFUSE_TRACE]]):
        write(tmp_path / f"pages/{number}.json", [{"data": rows}])
    records = lines(saved.claude_code("claude")).splitlines()
    (tmp_path / "b.jsonl").write_text("\n".join([*records[:3], '{"type": "assis', *records[3:]]))
    (tmp_path / "notes.txt").write_text("Remember the milk.")
    assert {name: totals(each) for name, each in replayed(tmp_path).items()} == dict.fromkeys(
        ["codex", "claude", "s1"], LOOPED
    )
    assert [re.search(r"\w+\.\w+(, line \d+)?:", each)[0] for each in caplog.messages] == [
        "b.jsonl, line 4:",
        "notes.txt:",
    ]


def test_traces_with_no_observations_are_named_as_the_cause(tmp_path, caplog):
    assert replayed(write(tmp_path / "traces.jsonl", [LANGFUSE_TRACE])) == {}
    assert "no observations" in caplog.text


def test_a_bad_row_costs_only_itself(tmp_path, caplog):
    trace = saved.jaeger_trace()
    trace["spans"][0]["duration"], trace["spans"][1]["startTime"] = float("nan"), "noon"
    assert totals(replayed(write(tmp_path / "reply", [{"data": [trace]}]))["s1"])[:2] == (ROUNDS - 1, ROUNDS)
    assert "reply, line 1: a record was left out" in caplog.text and "'noon'" in caplog.text


@pytest.mark.parametrize(
    ("form", "field"), [("ATIF", '"function_name"'), ("ATIF", '"agent",'), ("Gemini CLI's document", '"name"')]
)
def test_a_bad_message_in_a_document_costs_only_itself(tmp_path, caplog, form, field):
    (file := tmp_path / "chat").write_text(FORMS[form].replace(field, field.upper(), 1))
    assert replayed(file)["s1"]["tool_calls"] == ROUNDS - 1
    assert "a record was left out" in caplog.text


@pytest.mark.parametrize("thousand", ["1,000", "1.000", "1\u202f000"])
def test_token_counts_that_a_spreadsheet_grouped(tmp_path, thousand):
    (file := tmp_path / "runs.csv").write_text(as_csv(FRAME, lambda value: thousand if value == 1000 else value))
    assert totals(replayed(file)["s1"]) == LOOPED
