"""What a Guard remembers of its sessions. All of it is bounded."""

from collections import OrderedDict, deque
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Command
from tripcoil.detectors.guard_matching import GUARD
from tripcoil.detectors.seen import Deduplicator
from tripcoil.detectors.session import Session
from tripcoil.detectors.session.fences import are_strangers, given_id, name_apart
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard.holds import Holds

if TYPE_CHECKING:
    from tripcoil.guard.errors import Stopped
    from tripcoil.guard.tools import Effect

MAX_SESSIONS = 2_000  # besides those in use
MAX_LEDGERS = 100_000  # of older sessions, only the totals are kept
RECENT_CALLS = 256

Key = str | tuple[str, str]  # a session's id, with its tenant if another tenant used that id here first


def put(bounded: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Adds to a small dict, forgetting its oldest."""
    bounded[key] = value
    if len(bounded) > most:
        del bounded[next(iter(bounded))]


def name_of(key: Key) -> str:
    return key if isinstance(key, str) else name_apart(*key)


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
        session, tenant = (key, "") if isinstance(key, str) else key
        self.key = key
        self.core = Session(session, now, tenant=tenant, seen=_EachOnce())
        self.root = AgentTurnState("", "")
        self.began = 0.0  # the turn
        self.needs_totals = False  # other processes may have spent from its caps since its last turn here
        self.is_shared = False  # a server has its steps, and its spans must go to the same session there
        self.is_trace = False  # it has no id but that of its trace
        self.entered = 0  # `with` blocks that are open on it
        self.aliases: dict[str, None] = {}  # other ids under which the server may know this turn, such as its traces
        self.recent: deque[RecentCall] = deque(maxlen=RECENT_CALLS)
        self.own: dict[str, tuple[Command, AgentTurnState | None]] = {}  # what its own core has in force, and for whom
        self.origins: dict[
            str, tuple[AgentTurnState | None, float]
        ] = {}  # by a server's command: who drew it here, and when
        self.drawn: dict[str, None] = {}  # the ids of its own core's commands, which the server sends back
        self.obeyed: dict[str, None] = {}  # the ids of commands
        self.running = Holds()
        self.writing: set[str] = set()  # idempotency keys
        self.effects: dict[str, Effect] = {}
        self.cache: dict[str, tuple[float, object]] = {}

    def step(self, kind: Kind, step_id: str, now: float) -> Step:
        core = self.core
        # With no trace id the core never takes a new trace for a new turn: here turns are begun outright.
        step = Step(kind, "", step_id, now, now, now, core.id, core.id if self.is_trace else "")
        step.workflow, step.tenant, step.user, step.source = core.workflow, core.tenant, core.user, GUARD
        return step

    @property
    def names(self) -> tuple[str, ...]:
        """All under which commands may come. The server may have met the tenants of one id in another order."""
        core = self.core
        if core.tenant:
            return core.id, name_apart(core.id, core.tenant), *self.aliases
        return core.id, *self.aliases


class SessionCache:
    def __init__(self) -> None:
        self.in_use: WeakValueDictionary[Key, LocalSession] = WeakValueDictionary()
        self._latest: OrderedDict[Key, LocalSession] = OrderedDict()
        self._shrunk: OrderedDict[Key, bytes] = OrderedDict()
        self._set_apart: dict[str, None] = {}  # tenants that came second to some id

    def knows(self, key: Key) -> bool:
        return key in self.in_use or key in self._shrunk

    def key_for(self, session: str, tenant: str) -> Key:
        """The first tenant to use an id holds it, and who names no tenant is taken for that one."""
        if tenant and (self.knows((session, tenant)) or are_strangers(tenant, self.holder_of(session))):
            return session, tenant
        return session

    def keys_named(self, name: str, tenant: str) -> list[Key]:
        """Of the sessions here that a command calls `ID` or `ID~TENANT`. An id may itself end in that way."""
        if tenant or not self.knows(name):
            tenant = tenant or self.tenant_of(name)
            readings = self.key_for(name, tenant), self.key_for(given_id(name, tenant), tenant)
            return [key for key in readings if self.knows(key)][:1]
        # A server that has judged no step of the id cannot say whose it is, and means all who use it.
        return [name, *((name, other) for other in self._set_apart if self.knows((name, other)))]

    def holder_of(self, session: str) -> str:
        if memory := self.in_use.get(session):
            return memory.core.tenant
        return _unpack(self._shrunk[session])[0] if session in self._shrunk else ""

    def tenant_of(self, name: str) -> str:
        """Of the session that an operator calls `ID` or `ID~TENANT`."""
        tenants = (name[at + 1 :] for at, letter in enumerate(name) if letter == "~")
        return next((tenant for tenant in tenants if self._has(given_id(name, tenant), tenant)), self.holder_of(name))

    def recall(self, key: Key, now: float) -> LocalSession:
        memory = self.in_use.get(key)
        if memory is None:
            memory = self.in_use[key] = LocalSession(key, now)
            if not isinstance(key, str):
                put(self._set_apart, key[1], None, MAX_SESSIONS)
            if packed := self._shrunk.pop(key, None):
                memory.core.tenant, memory.core.ledger = _unpack(packed)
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
        self._shrunk.pop(key, None)
        if len(latest) > MAX_SESSIONS:
            self._shrink(latest.popitem(last=False)[1])

    def _has(self, session: str, tenant: str) -> bool:
        return self.knows((session, tenant)) or self.holder_of(session) == tenant != ""

    def _shrink(self, memory: LocalSession) -> None:
        core = memory.core
        accounts = {name: totals for name, totals in core.ledger.accounts.items() if name.startswith("session")}
        if accounts:
            ledger = Ledger(accounts, last_model_call=core.ledger.last_model_call)
            self._shrunk[memory.key] = msgspec.msgpack.encode((core.tenant.encode(errors="surrogatepass"), ledger))
            if len(self._shrunk) > MAX_LEDGERS:
                self._shrunk.popitem(last=False)


def _unpack(packed: bytes) -> tuple[str, Ledger]:
    tenant, ledger = msgspec.msgpack.decode(packed, type=tuple[bytes, Ledger])
    return tenant.decode(errors="surrogatepass"), ledger
