"""Bytes to Batches: the body of one export request, or a file of them in whichever form it was saved."""

import codecs
import itertools
import re
from collections.abc import Callable, Iterator
from io import BufferedReader
from typing import Literal

import msgspec

from tripcoil.collector.errors import Malformed, TooLarge
from tripcoil.collector.otlp import from_json, from_protobuf, json_repair
from tripcoil.collector.otlp.from_json import NotOtlp
from tripcoil.collector.records import Batch

Signal = Literal["traces", "logs"]
Encoding = Literal["protobuf", "json"]
MAX_PIECE = 1 << 30  # bytes in one line, document or protobuf message, each of which is read whole

Warn = Callable[[str], None]

_JSON = re.compile(rb'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$)|$)')
_LENGTH_THEN_PROTOBUF = re.compile(rb"[\x00-\x08]...\n|\x00{4}", re.DOTALL)
_ONE_PROTOBUF = re.compile(rb"\n[\x80-\xff]*[\x00-\x7f][\n\x12]")  # a resource group, its length, its first field
_OTHER_FORMS = {
    rb"(?s)(....)?\x28\xb5\x2f\xfd": "it is compressed with zstd; only gzip is read",
    rb"\xfd7zXZ|BZh|PK\x03\x04": "it is compressed with xz, bzip2 or zip; only gzip is read",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text; save it as UTF-8",
}
_BRACKETS_AROUND_A_RECORD = 6
_VALUES = msgspec.json.Decoder(msgspec.Raw)
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


def decode(body: bytes, signal: Signal, encoding: Encoding) -> Batch:
    """Raises Malformed if the request as a whole cannot be read. A bad record is counted in `rejected`."""
    if encoding == "protobuf":
        from_protobuf.check_shape(body, signal)
        return from_protobuf.traces(body) if signal == "traces" else from_protobuf.logs(body)
    from_json.check_shape(body)
    try:
        return from_json.any_signal(body) if body else Batch()
    except from_json.NotOtlp as error:
        # Unknown fields must be ignored, so this is a success, but one that carries a warning.
        return Batch(complaint=str(error))


def decode_file(stream: BufferedReader, name: str, warn: Warn) -> Iterator[Batch]:
    """Raises NotOtlp for some other kind of file, and Malformed for a damaged one."""
    if stream.peek().startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    head = stream.peek()[:4096]
    if not head:
        warn(f"{name}: there is nothing in it")
    if _JSON.match(head):
        return _json_lines(stream, name, warn)
    if _LENGTH_THEN_PROTOBUF.match(head):
        return _protobuf_messages(stream, name, warn)
    if _ONE_PROTOBUF.match(head):
        return iter([_decoded(from_protobuf.any_signal, _whole(stream.read, name), name)])
    for signature, cause in _OTHER_FORMS.items():
        if re.match(signature, head):
            raise Malformed(f"{name}: {cause}")
    line = head[: len(head) - len(head.lstrip())].count(b"\n") + 1
    start = head.lstrip()[:40].decode(errors="replace")
    raise NotOtlp(f"{name}, line {line}: not OTLP in JSON or protobuf; it starts with {start!r}")


def _protobuf_messages(stream: BufferedReader, name: str, warn: Warn) -> Iterator[Batch]:
    """The Collector's file exporter writes each message after its length, in four big-endian bytes."""
    for number in itertools.count(1):
        if not (prefix := stream.read(4)):
            return
        place, size = f"{name}, message {number}", int.from_bytes(prefix)
        if size > MAX_PIECE:
            raise TooLarge(f"{place}: its length is given as {size:,} bytes, so the file is damaged")
        if len(body := stream.read(size)) < size or len(prefix) < 4:
            warn(f"{place}: the file is cut off here; the messages before it were read")
            return
        yield _decoded(from_protobuf.any_signal, body, place)


def _json_lines(stream: BufferedReader, name: str, warn: Warn) -> Iterator[Batch]:
    first = True
    for number in itertools.count(1):
        place = f"{name}, line {number}"
        if not (line := _whole(stream.readline, place)):
            return
        if not (line := line.removeprefix(codecs.BOM_UTF8)) or line.isspace():  # joined files keep their marks
            continue
        try:
            yield _decoded(from_json.any_signal, line, place)
        except NotOtlp as error:
            raise (error if first else Malformed(error)) from None
        except Malformed:
            # Not one request: the start of an indented document, several requests, a cut-off last line, or damage.
            if first and (line.lstrip().startswith(b"[") or line.rstrip().endswith((b"{", b"[", b","))):
                line += _whole(stream.read, place)
            at_end = not stream.peek().strip()
            yield from _json_documents(line, name, number, warn if at_end else _refuse_cut(place))
        first = False


def _refuse_cut(place: str) -> Warn:
    def refuse(_: str) -> None:
        raise Malformed(f"{place}: JSON is cut off, and this is not the last line")

    return refuse


def _json_documents(text: bytes, name: str, first_line: int, warn: Warn) -> Iterator[Batch]:
    """Requests, or arrays of them, with any white space inside and between."""
    text = json_repair.mended(text).rstrip()
    line, position = first_line, 0
    for document in _split(text, name, first_line, warn):
        for request in _ARRAY.decode(document) if memoryview(document)[0] == ord("[") else [document]:
            body = bytes(request)
            start = text.find(body[:200], position)
            line += text.count(b"\n", position, start)
            yield _decoded(from_json.any_signal, body, f"{name}, line {line}")
            line, position = line + body.count(b"\n"), start + len(body)


def _split(text: bytes, name: str, first_line: int, warn: Warn) -> list[msgspec.Raw]:
    try:
        return _VALUES.decode_lines(text)
    except RecursionError:
        raise Malformed(f"{name}, line {first_line}: JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        cause, _, byte = str(error).removesuffix(")").partition(" (byte ")
    offset = int(byte or len(text))
    line = first_line + text.count(b"\n", 0, offset)
    if offset < len(text):
        column = offset - text.rfind(b"\n", 0, offset)
        raise Malformed(f"{name}, line {line}: {cause}, at column {column}")
    warn(f"{name}, line {line}: the file is cut off here; the whole records before the cut were read")
    in_array = text.lstrip().startswith(b"[")
    return _VALUES.decode_lines(json_repair.closed(text, _BRACKETS_AROUND_A_RECORD + in_array))


def _whole(read: Callable[[int], bytes], place: str) -> bytes:
    if len(piece := read(MAX_PIECE + 1)) > MAX_PIECE:
        raise TooLarge(f"{place}: over {MAX_PIECE >> 20:,} MiB in one piece; save it with one request on each line")
    return piece


def _decoded(decode: Callable[[bytes], Batch], body: bytes, place: str) -> Batch:
    try:
        batch = decode(body)
    except Malformed as error:
        raise type(error)(f"{place}: {error}") from None
    if batch.complaint:
        batch.complaint = f"{place}: {batch.complaint}"
    return batch
