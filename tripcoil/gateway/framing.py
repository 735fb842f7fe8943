"""Splits a streamed body into events, keeping each one's bytes, and writes new events in the same form."""

import re

import msgspec

from tripcoil.gateway.apis.base import Json, decode

Event = tuple[bytes, Json | str | None]  # its bytes, and its data: an object, a word such as `[DONE]`, or none

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
_DATA = re.compile(rb"(?:^|(?<=[\r\n]))(?:\xef\xbb\xbf)?data: ?([^\r\n]*)")
_STRINGS_AND_BRACES = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|["{}]', re.DOTALL)


class ServerSentEvents:
    TYPE = "text/event-stream"
    KEEP_ALIVE = b": waiting\n\n"

    def __init__(self) -> None:
        self._buffer = bytearray()

    def split(self, chunk: bytes) -> list[Event]:
        """An empty chunk is the end of the body."""
        buffer, events, start = self._buffer, [], 0
        unread = max(len(buffer) - 3, 0)
        buffer += chunk
        ends = [found.end() for found in _BLANK_LINE.finditer(buffer, unread)] if chunk else [len(buffer)]
        for end in ends:
            raw, start = bytes(buffer[start:end]), end
            data = b"\n".join(_DATA.findall(raw))
            value = "[DONE]" if data.startswith(b"[DONE]") else decode(data) if data else None
            events.append((raw, value if isinstance(value, dict | str) else None))
        del buffer[:start]
        return events

    def write(self, event: Json | str, is_first: bool) -> bytes:
        if isinstance(event, str):
            return f"data: {event}\n\n".encode()
        name = f"event: {kind}\n" if isinstance(kind := event.get("type"), str) and kind.isprintable() else ""
        return b"%sdata: %s\n\n" % (name.encode(), msgspec.json.encode(event))

    def end(self) -> bytes:
        return b""


class JsonArray(ServerSentEvents):
    """How Gemini streams without `alt=sse`."""

    TYPE = "application/json"
    KEEP_ALIVE = b"\n"

    def __init__(self) -> None:
        super().__init__()
        self._read = self._depth = 0

    def split(self, chunk: bytes) -> list[Event]:
        buffer, start = self._buffer, 0
        buffer += chunk
        events: list[Event] = [] if chunk else [(bytes(buffer), None)]
        for token in list(_STRINGS_AND_BRACES.finditer(bytes(buffer), self._read)) if chunk else ():
            if token[0] == b'"':  # a string that has not ended yet
                break
            self._read = token.end()
            self._depth += (token[0] == b"{") - (token[0] == b"}")
            if token[0] == b"}" and not self._depth:
                raw, start = bytes(buffer[start : token.end()]), token.end()
                events.append((raw, decode(raw[raw.index(b"{") :])))
        del buffer[:start]
        self._read -= start
        return events

    def write(self, event: Json | str, is_first: bool) -> bytes:
        return (b"[" if is_first else b",\r\n") + msgspec.json.encode(event)

    def end(self) -> bytes:
        return b"]"
