"""Tells from its bytes whether a record can belong to one session, so that the others need not be decoded."""

import re
from base64 import b64encode

from tripcoil.collector.records import Batch, Span
from tripcoil.detectors.step import Step

_PLAIN = re.compile(r"[A-Za-z0-9_.:@-]{1,64}")  # characters that no encoding escapes
_ID = re.compile(rb'Id"\s*:\s*"([^"]{24,32})"')  # a trace's, in hex or base64
_HEX_TRACE = re.compile(r"[0-9a-f]{32}")
_MAX_WORDS = 16
_FEW = 4  # traces, for which a search each is quicker than listing every id


class SessionFilter:
    """A span belongs if it names the session, or shares a trace or a link key with one that belongs.

    So files are read again for as long as `learn` finds more to look for.
    """

    def __init__(self, session: str) -> None:
        self.is_usable = True  # if not, only reading everything finds the whole session
        self._words: set[bytes] = set()
        self._traces: set[str] = set()
        self._spellings: set[bytes] = set()  # of the traces, in JSON
        self._found: set[str] = set()  # link keys that are not yet looked for
        self._add_word(session.partition("~")[0])
        if _HEX_TRACE.fullmatch(session):
            self._add_trace(session)

    def is_named_in(self, data: bytes) -> bool:
        return any(word in data for word in self._words)

    def may_be_in(self, data: bytes, is_protobuf: bool = False) -> bool:
        if self.is_named_in(data):
            return True
        if is_protobuf:
            return any(bytes.fromhex(trace) in data for trace in self._traces)
        if len(self._traces) <= _FEW:
            return any(spelling in data for spelling in self._spellings)
        return not self._spellings.isdisjoint(_ID.findall(data))

    def narrowed(self, batch: Batch) -> Batch:
        """For a batch that was decoded whole."""
        batch.spans = [span for span in batch.spans if span.trace_id in self._traces or self._is_named_by(span)]
        return batch

    def _is_named_by(self, span: Span) -> bool:
        return self.is_named_in(repr([*span.attributes.values(), *span.resource.values()]).encode())

    def note(self, batch: Batch, steps: list[Step]) -> None:
        self._found |= {span.trace_id for span in batch.spans} | {record.trace_id for record in batch.logs}
        self._found |= {key for step in steps if step.link for key in (step.link, step.name * (":" in step.name))}

    def learn(self) -> bool:
        """Whether what was noted gives more to look for."""
        known = len(self._traces) + len(self._words)
        for key in self._found:
            kind, _, id = key.partition(":")
            if _HEX_TRACE.fullmatch(key):
                self._add_trace(key)
            elif kind in ("call", "response"):
                self._add_word(id)
            elif kind == "opening":  # a hash, which no span holds
                self.is_usable = False
        self._found.clear()
        return len(self._traces) + len(self._words) > known

    def _add_word(self, text: str) -> None:
        self._words.add(max(_PLAIN.findall(text[:64]), key=len, default="").encode())
        self.is_usable = self.is_usable and len(self._words) <= _MAX_WORDS

    def _add_trace(self, trace: str) -> None:
        self._traces.add(trace)
        self._spellings |= {trace.encode(), trace.upper().encode(), b64encode(bytes.fromhex(trace))}
