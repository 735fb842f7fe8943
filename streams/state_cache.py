"""Runs one stage over its keys. Recent states stay decoded in memory, and the host stores the changed ones."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, NamedTuple

import msgspec

from tripcoil.streams.stage import ErasureRecord, Outbox, Stage, State

DECODED_STATES = 4096
_encode = msgspec.msgpack.Encoder().encode


class Change(NamedTuple):
    key: str
    state: bytes | None  # None deletes the key
    due: float


class StateCache(Generic[State]):
    """A host calls `apply` or `wake` as often as it likes, then `finish`; delivers the outbox; then stores `changes`.

    An outbox shares objects with the states, so encode it before the next `apply`.
    """

    def __init__(self, stage: Stage[State], load: Callable[[str], bytes | None]) -> None:
        self.stage = stage
        self.gap_ended = 0.0
        self.most_decoded = DECODED_STATES  # a host with many caches gives each a share
        self._load = load
        self._decode = msgspec.msgpack.Decoder(stage.state_type).decode
        self._states: dict[str, State | None] = {}  # the least recently changed first
        self._touched: dict[str, None] = {}  # since `finish`
        self._dirty: dict[str, None] = {}  # since `changes`

    def apply(self, key: str, record: Any, out: Outbox) -> None:
        self._states[key] = self.stage.apply(key, self._touch(key), record, out)

    def apply_to_all(self, stored: Iterable[tuple[str, bytes]], record: ErasureRecord, out: Outbox) -> None:
        """For a record under EVERY_KEY. Only the states that it concerns are kept decoded."""
        erasure = record.erasure
        concerned = [
            key for key, state in self._states.items() if state and self.stage.is_erased_by(erasure, key, state)
        ]
        for key, packed in stored:
            with suppress(msgspec.ValidationError):  # such a state is dropped when it is next due
                if key not in self._states and self.stage.is_erased_by(erasure, key, self._decode(packed)):
                    concerned.append(key)
        for key in concerned:
            if (state := self._touch(key)) is not None:
                self._states[key] = self.stage.erase(erasure, key, state, out)

    def wake(self, key: str, now: float, out: Outbox) -> None:
        if (state := self._touch(key)) is not None:
            self._states[key] = self.stage.wake(key, state, now, out)

    def finish(self, out: Outbox) -> None:
        for key in self._touched:
            self.stage.finish(key, self._states[key], out)
        self._dirty |= self._touched
        self._touched = {}

    def settle(self) -> None:
        """For a host that stores all its stages' changes at once."""
        for key in self._dirty:
            if (state := self._states[key]) is not None:
                self.stage.settle(state)

    def changes(self) -> list[Change]:
        """Each state changed since the last call. `load` must give them back from now on."""
        changes = []
        for key in self._dirty:
            if (state := self._states.pop(key)) is None:
                changes.append(Change(key, None, 0.0))
            else:
                self._states[key] = state  # now the most recent
                changes.append(Change(key, _encode(state), self.stage.due(state)))
        self._dirty = {}
        for key in list(islice(self._states, max(len(self._states) - self.most_decoded, 0))):
            del self._states[key]
        return changes

    def forget(self) -> None:
        """Drops all that is not stored, as after a failed write or the loss of a partition."""
        for key in self._touched:
            self.stage.finish(key, None, Outbox())
        self._states, self._touched, self._dirty = {}, {}, {}

    def _touch(self, key: str) -> State | None:
        if key not in self._states:
            stored = self._load(key)
            self._states[key] = self._decode(stored) if stored else None
        state = self._states[key]
        self._touched[key] = None
        if self.gap_ended and state is not None:
            self.stage.after_gap(state, self.gap_ended)
        return state
