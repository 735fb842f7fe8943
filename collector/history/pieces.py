"""Cuts a stream into the pieces that are decoded whole: JSON objects, protobuf messages or the rows of a table."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from tripcoil.collector.dialects.values import decoded
from tripcoil.collector.errors import Malformed
from tripcoil.collector.history.fields import Record
from tripcoil.collector.otlp import json_repair

Warn = Callable[[str], None]
MAX_PIECE = 1 << 30  # bytes
OTLP_JSON = re.compile(rb'\s*\{\s*"resource(Spans|Logs|Metrics)"')

_CHUNK = 1 << 20
_MAX_WHOLE = 8 << 20  # bytes; the rows in a longer reply are read one by one
_JSON = re.compile(rb'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$)|$)')
_LIST_OF_ROWS = re.compile(rb'\{\s*"(data|runs|traces)"\s*:\s*\[')
_BETWEEN = b"[], \t\r\n" + codecs.BOM_UTF8
_LENGTH_THEN_PROTOBUF = re.compile(rb"[\x00-\x08]...\n|\x00{4}", re.DOTALL)
_ONE_PROTOBUF = re.compile(rb"\n[\x80-\xff]*[\x00-\x7f][\n\x12]")  # a resource group, its length, its first field
_HEADER = re.compile(rb'(?i)\s*[^\n{]*(start[_ ]?time|timestamp)"? ?([,;\t]|\r?\n)')
_COUNT = re.compile(r"(?i)(tokens|usage)$|token_count")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\s]\d{3})+")
_OTHER_FORMS = {
    rb"(?s)....\x28\xb5\x2f\xfd": "each message is compressed with zstd; turn off the file exporter's compression",
    rb"\xfd7zXZ|BZh|PK\x03\x04": "it is compressed with xz, bzip2 or zip; only gzip and zstd are read",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text; save it as UTF-8",
    rb"PAR1": "it is Parquet; save it as JSON Lines, as with pandas' to_json(orient='records', lines=True)",
}
_AROUND_A_SPAN, _AROUND_A_ROW = 6, 2  # brackets


class Piece(NamedTuple):
    place: str  # such as "line 3"
    content: bytes | Record
    is_protobuf: bool = False


def pieces(stream: io.BufferedReader, warn: Warn) -> Iterator[Piece]:
    """Raises Malformed if no more of the stream can be read."""
    if stream.peek().startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    head = stream.peek()[:4096]
    if not head:
        warn("there is nothing in it")
    if _JSON.match(head):
        return _lines(stream, warn)
    if _LENGTH_THEN_PROTOBUF.match(head):
        return _messages(stream, warn)
    if _HEADER.match(head):
        return _rows(stream, max(",;\t", key=head.lstrip().partition(b"\n")[0].decode(errors="replace").count), warn)
    if _ONE_PROTOBUF.match(head):
        return iter([Piece("message 1", _whole(stream.read), True)])
    for signature, cause in _OTHER_FORMS.items():
        if re.match(signature, head):
            raise Malformed(cause)
    if b'\n{"' in head and b'":' in head.partition(b"\n")[0]:  # JSON Lines whose start was cut off
        return _lines(stream, warn)
    start = head.lstrip()[:40].decode(errors="replace")
    raise Malformed(f"it is in no format that tripcoil reads; it starts with {start!r}")


def _messages(stream: io.BufferedReader, warn: Warn) -> Iterator[Piece]:
    """The Collector's file exporter writes each message after its length, in four big-endian bytes."""
    for number in itertools.count(1):
        if not (prefix := stream.read(4)):
            return
        if (size := int.from_bytes(prefix)) > MAX_PIECE:
            raise Malformed(f"message {number}: its length is given as {size:,} bytes, so the file is damaged")
        if len(body := stream.read(size)) < size or len(prefix) < 4:
            warn(f"message {number}: the file is cut off here; the messages before it were read")
            return
        yield Piece(f"message {number}", body, True)


def _rows(stream: io.BufferedReader, delimiter: str, warn: Warn) -> Iterator[Piece]:
    csv.field_size_limit(MAX_PIECE)
    reader = csv.reader(io.TextIOWrapper(stream, "utf-8", "replace"), delimiter=delimiter, skipinitialspace=True)
    rows = filter(lambda row: any(map(str.strip, row)), reader)
    header = [column.strip() for column in next(rows, [])]
    counts = [at for at, column in enumerate(header) if _COUNT.search(column)]
    row = None
    for row in rows:
        if len(row) < len(header) or any(row[len(header) :]):
            warn(f"line {reader.line_num}: this row has {len(row)} cells, and the header has {len(header)}")
        else:
            for at in counts:  # a spreadsheet may have grouped their digits
                row[at] = re.sub(r"\D", "", row[at]) if _GROUPED.fullmatch(row[at]) else row[at]
            # Langfuse writes each cell as JSON.
            cells = [decoded(cell) if cell[:1] == '"' or cell == "null" else cell or None for cell in row]
            yield Piece(f"line {reader.line_num}", dict(zip(header, cells, strict=False)))
    if row is None:
        warn("it has a header and no rows")


def _lines(stream: io.BufferedReader, warn: Warn) -> Iterator[Piece]:
    """A line is not checked here: whoever cannot decode it passes it to `objects`."""
    first = True
    for number in itertools.count(1):
        if not (line := stream.readline(_MAX_WHOLE) if first else _whole(stream.readline)):
            return
        is_long = len(line) == _MAX_WHOLE
        if not (line := line.removeprefix(codecs.BOM_UTF8)) or line.isspace():  # joined files keep their marks
            continue
        if first and (is_long or line.lstrip().startswith(b"[") or line.rstrip().endswith((b"{", b"[", b","))):
            yield from objects(line, number, warn, stream.read)
            return
        yield Piece(f"line {number}", line)
        first = False


def objects(text: bytes, line: int, warn: Warn, read: Callable[[int], bytes] = lambda size: b"") -> Generator[Piece]:
    """The outermost objects in `text` and in what `read` adds to it, in arrays or not, with any white space."""
    in_reply = False  # its start was dropped, so its end will seem out of place
    while True:
        text += (more := read(max(len(text), _CHUNK)))
        done = 0
        for start, end in json_repair.outermost_objects(text):
            if text[done:start].strip(_BETWEEN) and not in_reply:
                warn(f"line {line}: what follows here is not JSON, and was left out")
            line, done = line + text.count(b"\n", done, start), start
            if end:
                yield Piece(f"line {line}", text[start:end])
                line, done = line + text.count(b"\n", start, end), end
        text = text[done:]
        if len(text) > _MAX_WHOLE and (opening := _LIST_OF_ROWS.match(text)):
            line, text, in_reply = line + opening[0].count(b"\n"), text[opening.end() :], True
        elif len(text) > MAX_PIECE:
            raise Malformed(f"line {line}: over {MAX_PIECE >> 20:,} MiB in one piece; save it as JSON Lines")
        elif not more:
            break
    if text.startswith(b"{"):
        warn(f"line {line}: the JSON that starts here is cut off; its whole records were read")
        if saved := json_repair.closed(text, _AROUND_A_SPAN if OTLP_JSON.match(text) else _AROUND_A_ROW):
            yield Piece(f"line {line}", saved)
    elif text.strip(_BETWEEN) and not in_reply:
        warn(f"line {line}: what follows here is not JSON, and was left out")


def _whole(read: Callable[[int], bytes]) -> bytes:
    if len(piece := read(MAX_PIECE + 1)) > MAX_PIECE:
        raise Malformed(f"over {MAX_PIECE >> 20:,} MiB in one piece; save it with one record on each line")
    return piece
