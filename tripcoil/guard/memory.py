"""What a Guard remembers of its sessions. All of it is bounded."""

from collections import OrderedDict, deque
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from tripcoil.detectors.active_commands import ActiveCommands, is_for_another
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.budgets.reservations import Reservations
from tripcoil.detectors.command import Command
from tripcoil.detectors.deduplication import Deduplicator
from tripcoil.detectors.guard_matching import GUARD
from tripcoil.detectors.session import SessionState
from tripcoil.detectors.session_key import SessionKey, resolve
from tripcoil.detectors.step import Kind, Step

if TYPE_CHECKING:
    from tripcoil.guard.errors import Stopped
    from tripcoil.guard.tools import Effect

MAX_SESSIONS = 2_000  # besides those in use
MAX_LEDGERS = 100_000  # of older sessions, only the totals are kept
RECENT_CALLS = 256

_unpack = msgspec.msgpack.Decoder(tuple[SessionKey, Ledger]).decode

Key = tuple[str, ...]  # the parts of a session's name here; the server may have met its id's users in another order


def put(bounded: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Adds to a small dict, forgetting its oldest."""
    bounded[key] = value
    if len(bounded) > most:
        del bounded[next(iter(bounded))]


class AgentTurnState(Struct, eq=False):
    """One agent instance's share of a turn."""

    key: str
    name: str
    progressed: float = 0.0  # when its latest step of progress began
    told: set[tuple[str, str, str | None]] = set()  # the advice that its model has had
    had_last_turn: bool = False
    estimate: Step | None = None  # of its latest model call
    staged: list[tuple[str, Any]] = []
    staged_calls: set[str] = set()  # their signatures
    stop: "Stopped | None" = None  # for an adapter to raise, if its framework ends the run as a success


class RecentCall(Struct):
    """A call that this process saw, by which a server's command finds its agent."""

    step_id: str
    call_id: str
    signature: str
    tool: str
    lane: AgentTurnState
    end: float


class _EachOnce(Deduplicator):
    """A Guard sees each call once, so it has nothing to tell apart."""

    def admit(self, step: Step) -> Step | None:
        return step


class LocalSession:
    """Of one session."""

    def __init__(self, key: Key, now: float) -> None:
        self.key = key
        self.core = SessionState(key[0], now, seen=_EachOnce())
        self.trace = ""  # in which its latest turn was begun
        self._names: tuple[object, tuple[str, ...]] = None, ()
        self.root = AgentTurnState("", "")
        self.began = 0.0  # the turn
        self.needs_totals = False  # other processes may have spent from its caps since its last turn here
        self.is_shared = False  # a server has its steps, and its spans must go to the same session there
        self.is_trace = False  # it has no id but that of its trace
        self.entered = 0  # `with` blocks that are open on it
        self.aliases: dict[str, None] = {}  # other ids under which the server may know this turn, such as its traces
        self.recent: deque[RecentCall] = deque(maxlen=RECENT_CALLS)
        self.own = ActiveCommands()  # what its own core triggered
        self.origins: dict[
            str, tuple[AgentTurnState | None, float]
        ] = {}  # by a server's command: who triggered it here, and when
        self.obeyed: dict[str, None] = {}  # the ids of commands
        self.running = Reservations()
        self.writing: set[str] = set()  # idempotency keys
        self.effects: dict[str, Effect] = {}
        self.cache: dict[str, tuple[float, object]] = {}

    def step(self, kind: Kind, step_id: str, now: float) -> Step:
        core = self.core
        # With no trace id the core never takes a new trace for a new turn: here turns are begun outright.
        step = Step(kind, "", step_id, now, now, now, core.id, core.id if self.is_trace else "")
        step.workflow, step.tenant, step.user, step.source = core.workflow, core.tenant, core.user, GUARD
        step.service, step.guard_trace = core.service, self.trace
        return step

    @property
    def names(self) -> tuple[str, ...]:
        """All under which commands may come."""
        core = self.core
        if (labels := (core.tenant, core.user, core.workflow)) != self._names[0]:
            self._names = labels, core.key.names()
        return (*self._names[1], *self.aliases)

    def identify(self, key: SessionKey) -> None:
        core = self.core
        core.tenant, core.user = core.tenant or key.tenant, core.user or key.user
        core.workflow, core.service = core.workflow or key.workflow, core.service or key.service

    def is_meant_by(self, command: Command) -> bool:
        """For a command that has one of its names. Services that work in one trace are one session."""
        in_its_trace = command.trace_id == self.trace or command.trace_id in self.aliases
        return not is_for_another(command, self.core, ignore=("workflow",) if in_its_trace else ())


class SessionCache:
    def __init__(self) -> None:
        self.in_use: WeakValueDictionary[Key, LocalSession] = WeakValueDictionary()
        self._latest: OrderedDict[Key, LocalSession] = OrderedDict()
        self._shrunk: OrderedDict[Key, bytes] = OrderedDict()
        self._later: dict[str, set[Key]] = {}  # by id, the sessions of those who were not the first to use it

    def key_for(self, caller: SessionKey) -> Key:
        key = resolve(caller, self.owner_of)
        for length in range(1, len(key)):  # were an earlier owner forgotten, this one would start afresh in its place
            if memory := self.in_use.get(key[:length]):
                self.keep(memory)
            elif key[:length] in self._shrunk:
                self._shrunk.move_to_end(key[:length])
        return key

    def owner_of(self, key: Key) -> SessionKey | None:
        if memory := self.in_use.get(key):
            return memory.core.key
        return _unpack(self._shrunk[key])[0] if key in self._shrunk else None

    def keys_named(self, name: str) -> list[Key]:
        """Of the sessions here that could have this name, the one that does have it first. An id may contain `~`."""
        ids = [name, *(name[:at] for at, letter in enumerate(name) if letter == "~")]
        keys = (key for each in ids for key in ((each,), *self._later.get(each, ())))
        found = [key for key in keys if (owner := self.owner_of(key)) and (key[0] == name or name in owner.names())]
        return sorted(found, key=lambda key: "".join(key) != name)

    def recall(self, key: Key, now: float) -> LocalSession:
        memory = self.in_use.get(key)
        if memory is None:
            memory = self.in_use[key] = LocalSession(key, now)
            if packed := self._shrunk.pop(key, None):
                owner, memory.core.ledger = _unpack(packed)
                memory.identify(owner)
        self.keep(memory)
        return memory

    def keep(self, memory: LocalSession) -> None:
        key, latest = memory.key, self._latest
        if key in latest:
            latest.move_to_end(key)
            return
        if key not in self.in_use:  # made up for one call
            return
        latest[key] = memory
        if len(key) > 1:
            self._later.setdefault(key[0], set()).add(key)
        self._shrunk.pop(key, None)
        if len(latest) > MAX_SESSIONS:
            self._shrink(latest.popitem(last=False)[1])

    def _shrink(self, memory: LocalSession) -> None:
        core = memory.core
        accounts = {name: totals for name, totals in core.ledger.accounts.items() if name.startswith("session")}
        if accounts or memory.key[0] in self._later:
            ledger = Ledger(accounts, last_model_call=core.ledger.last_model_call)
            self._shrunk[memory.key] = msgspec.msgpack.encode((core.key, ledger))
            if len(self._shrunk) > MAX_LEDGERS:
                self._forget(self._shrunk.popitem(last=False)[0])
        else:
            self._forget(memory.key)

    def _forget(self, key: Key) -> None:
        (later := self._later.get(key[0], set())).discard(key)
        if not later:
            self._later.pop(key[0], None)
