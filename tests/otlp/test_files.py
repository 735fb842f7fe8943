import codecs
import gzip
import io
import json
import re
import tracemalloc
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.otlp.requests import NOW, as_json, as_protobuf, logs, metrics, span, traces
from tripcoil.collector.errors import Malformed
from tripcoil.collector.files import FileReader, read_batches

LOG = logs({"time_unix_nano": (NOW + 2) * 10**9, "event_name": "log"})
REQUESTS = [traces(span(1, {"text": 'a "}]" b\\'}), span(2)), metrics(), LOG, traces(span(3), span(4))]
EVERYTHING = ["span 1", "span 2", "log", "span 3", "span 4"]
LINES = [as_json(request) for request in REQUESTS]
OBJECTS = [json.loads(line) for line in LINES]
FORMS = {
    "lines": b"\n".join(LINES) + b"\n",
    "no last newline": b"\n".join(LINES),
    "Windows": codecs.BOM_UTF8 + b"\r\n" + b"\r\n \r\n".join(LINES),
    "joined files": b"".join(codecs.BOM_UTF8 + line + b"\n" for line in LINES),
    "joined without newlines": b"".join(LINES),
    "array": json.dumps(OBJECTS).encode(),
    "indented array": json.dumps(OBJECTS, indent=2).encode(),
    "indented documents": "\n".join(json.dumps(request, indent=2) for request in OBJECTS).encode(),
    "protobuf": b"".join(len(body).to_bytes(4) + body for body in map(as_protobuf, REQUESTS)),
}


def names(*paths):
    batches = read_batches(paths)
    return [name for b in batches for name in [s.name for s in b.spans] + [record.event_name for record in b.logs]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="traces"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_records(saved, caplog, form, pack):
    path = saved(pack(FORMS[form]))
    assert names(path) == EVERYTHING
    shares = [FileReader(path, start, 2) for start in range(2)]
    assert sum(batch.record_count for share in shares for batch in share) == len(EVERYTHING)
    assert [share.bytes_read for share in shares] == [path.stat().st_size] * 2
    assert not caplog.records


@pytest.mark.parametrize("size", [0, 1, 10, 20, 30, 5000])
def test_one_saved_protobuf_request(saved, size):
    assert names(saved(as_protobuf(traces(span(1, {"pad": "x" * size}))))) == ["span 1"]


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(gzip.compress(FORMS["lines"]))))
    assert names("-") == EVERYTHING


@pytest.mark.parametrize("form", ["no last newline", "array", "indented array", "indented documents", "protobuf"])
def test_a_file_cut_anywhere_keeps_what_came_before(saved, form):
    kept = []
    for size in range(8, len(FORMS[form]), 1 + len(FORMS[form]) // 500):
        batches = FileReader(saved(FORMS[form][:size]))
        found = [name for b in batches for name in [s.name for s in b.spans] + [r.event_name for r in b.logs]]
        assert found == EVERYTHING[: len(found)]
        assert len(found) >= len(kept)
        kept = found
    assert len(kept) >= 3


def test_a_cut_line_keeps_its_whole_spans_and_is_reported(saved, caplog):
    path = saved(FORMS["lines"][: FORMS["lines"].index(b"span 4")])
    assert names(path) == EVERYTHING[:-1]
    assert f"{path}, line 4: the JSON that starts here is cut off" in caplog.text


def test_cut_gzip(saved, caplog):
    assert names(saved(gzip.compress(FORMS["lines"])[:-8])) == EVERYTHING
    assert "compressed data is cut off" in caplog.text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (b"\noops", "line 3: what follows here is not JSON"),
        (LINES[0][:50], "line 2: the JSON that starts here is cut off"),
        (b'{"resourceSpans": 5}', "line 2: not an OTLP export request: Expected `array"),
        (b'{"resourceSpans": [,]}', "line 2: JSON is malformed"),
        (b'{"colour": "red"}', "line 2: no format that tripcoil reads has 'colour'"),
    ],
    ids=range(5),
)
def test_a_damaged_line_is_named_and_the_rest_is_read(saved, caplog, damage, message):
    assert names(saved(b"\n".join([LINES[0], damage, LINES[3]]))) == ["span 1", "span 2", "span 3", "span 4"]
    assert f"traces, {message}" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"resourceSpans":\n[,]}', ", line 1: JSON is malformed"),
        (b'{"data": [{"traceID": "1"}]}', ", line 1: no format .* has 'data'"),
        (b"\nsession,label\n", ": it is in no format .* 'session,label"),
        (LINES[0].decode().encode("utf-16"), ": it is UTF-16"),
        (b"PAR1\x15\x04", ": it is Parquet"),
        (b"\x00\x00\x00\x09\x28\xb5\x2f\xfd.....", ": each message is compressed with zstd"),
        (b"\x00\x00\x00\x02\n\x05", ", message 1: not an OTLP export request"),
        (b"\x1f\x8bnot really gzip", ": damaged compressed"),
        (b"\x28\xb5\x2f\xfd\xffnot really zstd", ": damaged compressed"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_is_an_error_only_if_no_other_is_read(saved, caplog, content, message):
    with pytest.raises(Malformed, match="traces" + message):
        names(saved(content))
    assert names(saved(content), saved(LINES[0], "sound")) == ["span 1", "span 2"]
    assert re.search("traces" + message, caplog.text)


def test_a_missing_file_and_an_empty_folder(tmp_path):
    with pytest.raises(Malformed, match="absent: No such file"):
        names(tmp_path / "absent")
    with pytest.raises(Malformed, match="no file in this folder"):
        names(tmp_path)


def test_rejected_spans_are_reported_with_their_line(saved, caplog):
    path = saved(LINES[0] + b"\n" + as_json(traces(span(3, span_id=b""))))
    assert names(path) == ["span 1", "span 2"]
    assert f"{path}, line 2: 1 record(s) left out; the first because span 'span 3' needs a span id" in caplog.text


def test_a_folder_is_read_without_its_other_files(saved, tmp_path, caplog):
    saved(LINES[0], "a.jsonl")
    saved(gzip.compress(LINES[3]), "old/b.gz")
    saved(b"# Notes", "README.md")
    saved(as_json(traces(span(9))), ".hidden/c")
    assert names(tmp_path, tmp_path / "a.jsonl") == ["span 1", "span 2", "span 3", "span 4"]
    assert "README.md" in caplog.text


def test_memory_does_not_grow_with_the_lines(saved):
    path = saved((as_json(traces(span(1, {"text": "x" * 20_000}))) + b"\n") * 1000)
    tracemalloc.start()
    count = sum(len(batch.spans) for batch in read_batches([path]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000
    assert peak < 2_000_000


@given(form=st.sampled_from(list(FORMS)), place=st.floats(0, 1), added=st.binary(max_size=3), removed=st.integers(0, 9))
def test_damaged_files_are_read_or_named(tmp_path_factory, form, place, added, removed):
    at, path = int(place * len(FORMS[form])), tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(FORMS[form][:at] + added + FORMS[form][at + removed :])
    try:
        assert len(names(path)) <= len(EVERYTHING)
    except Malformed as error:
        assert str(error).startswith(str(path))
