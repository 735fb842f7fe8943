"""What the model has seen of a conversation and the client has not. Each later request gets it in the same place."""

from functools import partial

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from tripcoil.detectors.bounded import put
from tripcoil.gateway.apis.base import Call, Json, decode, obj
from tripcoil.gateway.request import Item, ModelRequest
from tripcoil.guard.engine import Engine

MAX_EDITS = 256


class Edit(Struct, eq=False):
    at: int  # where the request that it was made for ended
    mark: int  # of the item before that
    raw: int  # a hash of that item's bytes, which is quicker to check
    advice: list[Raw] = []
    reply: list[Raw] = []  # in place of the answer that the client was given
    shown: list[str] = []  # the tools that this answer called
    calls: list[Call] = []  # the reply's, if the client is to answer only some of them


class Edits:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._edits: dict[Edit, None] = {}
        # By the id of a changed answer: the stored response that it stands for, and the items which that lacks.
        self._stored: dict[str, tuple[str, list[Raw]]] = {}

    def follow(self, request: ModelRequest, shift: int) -> None:
        """The client has dropped or added `shift` items before its latest round."""
        for edit in self._edits if shift else ():
            if _fits(edit, request, edit.at + shift):
                edit.at += shift

    def apply(self, request: ModelRequest) -> tuple[list[Item] | None, str]:
        """The transcript to send, or None if it is the client's own; and the stored response that it follows."""
        follows, lacking = self._stored.get(request.follows, (request.follows, []))
        out: list[Item] = [*lacking]
        items, done = request.items, 0
        for edit in sorted(self._edits, key=lambda edit: edit.at):
            if edit.at < done or not _fits(edit, request, edit.at):
                continue
            out += items[done : edit.at] + edit.advice
            done = end = edit.at
            while edit.reply and end < request.end and request.message(end).role == "model":
                end += 1
            if end > done and edit.shown == [
                call.name for at in range(done, end) for call in request.message(at).calls
            ]:
                out += edit.reply
                done = end
                if edit.calls:
                    out += request.api.answers(edit.calls, obj(decode(items[end])))
                    done += 1
        return out + items[done:] if out else None, follows

    def advise(self, request: ModelRequest, advice: str) -> None:
        edit, (item,) = self._at_end(request), _encoded([request.api.item("user", advice)])
        if item not in edit.advice:  # the request may be a retry
            edit.advice.append(item)

    def answered(self, request: ModelRequest, reply: list[Json], calls: list[Call]) -> None:
        """`reply` is what the model has seen in place of the answer. With none, the answer was not changed."""
        if request.conversation:
            self._stored.pop(request.conversation, None)
        if not request.end or request.follows:
            return
        if edit := self._at_end(request) if reply else self._existing(request):
            edit.reply, edit.shown = _encoded(reply), [call.name for call in calls if call.answer is None]
            edit.calls = calls if 0 < len(edit.shown) < len(calls) else []
            self._retain(edit.reply, partial(self._edits.pop, edit, None))

    def stored(self, ids: set[str], follows: str, lacking: list[Item]) -> None:
        items = _encoded(lacking)
        for id in ids:
            put(self._stored, id, (follows, items), MAX_EDITS)
            self._retain(items, partial(self._stored.pop, id, None))

    def _existing(self, request: ModelRequest) -> Edit | None:
        return next((edit for edit in self._edits if edit.at == request.end and _fits(edit, request, edit.at)), None)

    def _at_end(self, request: ModelRequest) -> Edit:
        last = request.end - 1
        edit = self._existing(request) or Edit(request.end, request.mark(last), xxh3_64_intdigest(request.items[last]))
        put(self._edits, edit, None, MAX_EDITS)
        return edit

    def _retain(self, items: list[Raw], drop: "partial[object]") -> None:
        with self._engine.lock:
            self._engine.retained.add(2000 + 2 * sum(map(len, items)), drop)


def _fits(edit: Edit, request: ModelRequest, at: int) -> bool:
    if not 0 < at <= request.end:
        return False
    raw = xxh3_64_intdigest(request.items[at - 1])
    if (raw != edit.raw or request.follows) and request.mark(at - 1) != edit.mark:
        return False
    edit.raw = raw
    return True


def _encoded(items: list[Json] | list[Item]) -> list[Raw]:
    return [Raw(msgspec.json.encode(item)) for item in items]
