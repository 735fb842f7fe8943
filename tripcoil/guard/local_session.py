"""A Guard's bounded state for each session, and which of the server's commands still apply to it."""

from collections import Counter, OrderedDict, deque
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from tripcoil.detectors.active_commands import ActiveCommands, is_for_another
from tripcoil.detectors.bounded import put
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.budgets.reservations import Reservations
from tripcoil.detectors.command import OF_ONE_SESSION, Command, Scope
from tripcoil.detectors.deduplication import Deduplicator
from tripcoil.detectors.guard_matching import GUARD
from tripcoil.detectors.rule_names import Rule, RuleKind
from tripcoil.detectors.session import SessionState
from tripcoil.detectors.session_key import SessionKey, resolve
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import tracing

if TYPE_CHECKING:
    from tripcoil.guard.errors import Stopped
    from tripcoil.guard.tools import Effect

MAX_SESSIONS = 2_000  # besides those in use
MAX_LEDGERS = 100_000  # of older sessions, only the totals are kept
RECENT_CALLS = 256

_unpack = msgspec.msgpack.Decoder(tuple[SessionKey, Ledger]).decode

Key = tuple[str, ...]  # the parts of a session's name here; the server may have met its id's users in another order
_SAME_STEP = 1.0  # seconds by which a span's end and the Guard's own record of it may differ
_MAX_ORIGINS = 128


class AgentTurnState(Struct, eq=False):
    """One agent instance's state during a turn."""

    key: str
    name: str
    progressed: float = 0.0  # when its latest step of progress began
    advised: set[tuple[str, str, str | None]] = set()  # `dedup_key`s of the advice sent to its model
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
    agent: AgentTurnState
    end: float
    kind: Kind
    progress: bool  # as the Guard judged it


class _NoDeduplication(Deduplicator):
    """A Guard sees each call once, so it needs no de-duplication."""

    def deduplicate(self, step: Step) -> Step | None:
        return step


class LocalSession:
    """The core's state of one session, with what only the Guard needs."""

    def __init__(self, key: Key, now: float) -> None:
        self.key = key
        self.core = SessionState(key[0], now, seen=_NoDeduplication())
        self.trace = ""  # in which its latest turn was begun
        self._names: tuple[object, tuple[str, ...]] = None, ()
        self.root = AgentTurnState("", "")
        self.began = 0.0  # when the turn began
        self.needs_totals = False  # other processes may have spent from its caps since its last turn here
        self.is_shared = False  # a server has its steps, and its spans must go to the same session there
        self.is_trace = False  # it has no id but that of its trace
        self.entered = 0  # `with` blocks that are open on it
        self.aliases: dict[str, None] = {}  # other ids under which the server may know this turn, such as its traces
        self.recent: deque[RecentCall] = deque(maxlen=RECENT_CALLS)
        self.commands = ActiveCommands()  # those that this process issued
        self.origins: dict[str, tuple[AgentTurnState | None, float]] = {}  # by command id; see `origin`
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
        """Every session name under which its commands may arrive."""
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
    """Recent sessions are kept whole. Of older ones only the owner and the totals are kept, packed."""

    def __init__(self) -> None:
        self.in_use: WeakValueDictionary[Key, LocalSession] = WeakValueDictionary()
        self._latest: OrderedDict[Key, LocalSession] = OrderedDict()
        self._packed: OrderedDict[Key, bytes] = OrderedDict()
        self._sharing_id: dict[str, set[Key]] = {}  # by id, the sessions other than the first to use it

    def key_for(self, caller: SessionKey) -> Key:
        key = resolve(caller, self.owner_of)
        for length in range(1, len(key)):  # keep earlier owners, or this session would restart under their name
            if local := self.in_use.get(key[:length]):
                self.keep(local)
            elif key[:length] in self._packed:
                self._packed.move_to_end(key[:length])
        return key

    def owner_of(self, key: Key) -> SessionKey | None:
        if local := self.in_use.get(key):
            return local.core.key
        return _unpack(self._packed[key])[0] if key in self._packed else None

    def keys_named(self, name: str) -> list[Key]:
        """Of the sessions here that could have this name, the one that does have it first. An id may contain `~`."""
        ids = [name, *(name[:at] for at, letter in enumerate(name) if letter == "~")]
        keys = (key for each in ids for key in ((each,), *self._sharing_id.get(each, ())))
        found = [key for key in keys if (owner := self.owner_of(key)) and (key[0] == name or name in owner.names())]
        return sorted(found, key=lambda key: "".join(key) != name)

    def create(self, key: Key, now: float) -> LocalSession:
        """With the totals that it had when it was evicted, if it was."""
        local = self.in_use[key] = LocalSession(key, now)
        if packed := self._packed.pop(key, None):
            owner, local.core.ledger = _unpack(packed)
            local.identify(owner)
        return local

    def keep(self, local: LocalSession) -> None:
        key, latest = local.key, self._latest
        if key in latest:
            latest.move_to_end(key)
            return
        if key not in self.in_use:  # a temporary session for one call
            return
        latest[key] = local
        if len(key) > 1:
            self._sharing_id.setdefault(key[0], set()).add(key)
        self._packed.pop(key, None)
        if len(latest) > MAX_SESSIONS:
            self._pack(latest.popitem(last=False)[1])

    def _pack(self, local: LocalSession) -> None:
        core = local.core
        accounts = {name: totals for name, totals in core.ledger.accounts.items() if name.startswith("session")}
        if accounts or local.key[0] in self._sharing_id:
            ledger = Ledger(accounts, last_model_call=core.ledger.last_model_call)
            self._packed[local.key] = msgspec.msgpack.encode((core.key, ledger))
            if len(self._packed) > MAX_LEDGERS:
                self._forget(self._packed.popitem(last=False)[0])
        else:
            self._forget(local.key)

    def _forget(self, key: Key) -> None:
        (later := self._sharing_id.get(key[0], set())).discard(key)
        if not later:
            self._sharing_id.pop(key[0], None)


def dedup_key(command: Command) -> tuple[str, str, str | None]:
    """Equal for two commands with the same effect, whether the Guard or the server issued them."""
    if command.is_loop:
        return "loop", command.action, None
    return command.rule, command.action, command.tool if command.scope in (Scope.CALL, Scope.TOOL) else None


def still_applies(command: Command, local: LocalSession, agent: AgentTurnState, now: float, skew: float) -> bool:
    """A server's command arrives late and names its agent loosely, so it may be out of date or for another."""
    if command.scope not in OF_ONE_SESSION or command.is_override:
        return True
    if command.id in local.commands:
        return False  # the Guard goes by its own copy, which knows the agent and is never late
    if command.rule == Rule.BACKOFF:  # for a step seen here, the Guard's own backoff began when the step ended
        since = command.step_time.timestamp() - _SAME_STEP
        return not any(call.tool == command.tool and call.end >= since for call in local.recent)
    owner, triggered = origin(command, local, now, skew)
    if command.kind is RuleKind.RISK:
        return owner is None  # a write seen here had a claim
    if triggered < local.began and not command.outlasts_turn:
        return False
    if command.is_loop and _has_left_the_loop(command, local, owner or agent, triggered):
        return False
    if command.agent is None:
        return True
    if owner is not None:  # budgets go by an agent's name, and loops by its instance
        return owner.key == agent.key if command.is_loop else owner.name == agent.name
    return agent.name in ("", command.agent)


def _has_left_the_loop(command: Command, local: LocalSession, agent: AgentTurnState, triggered: float) -> bool:
    """Progress since the command is not enough: the Guard may take for progress what the server sees as a loop."""
    if agent.progressed <= triggered:
        return False
    calls = [call for call in local.recent if call.kind is Kind.TOOL and call.agent.key == agent.key]
    # A span may put an MCP server's name before the tool's.
    loop = [call for call in calls if call.end <= triggered and (command.tool or call.tool).endswith(call.tool)]
    if not loop and len(local.recent) == RECENT_CALLS:  # a fast loop has pushed its earlier calls out
        loop = [call for call in calls if call.signature == command.call][:2]
    if not loop:
        return True
    trigger, latest = loop[-1], calls[-1]
    was_reworded = all(call.signature != trigger.signature for call in loop[:-1])
    goes_on = latest.tool == trigger.tool and (was_reworded or latest.signature == trigger.signature)
    # If the Guard saw progress even in the call that triggered the command, its word on this loop counts for nothing.
    return not goes_on or (latest.progress and not trigger.progress)


def origin(command: Command, local: LocalSession, now: float, skew: float) -> tuple[AgentTurnState | None, float]:
    """The agent whose step triggered the command, if it is here, and when that was by this process's clock."""
    found = local.origins.get(command.id)
    if found is None:
        # The server corrects the times of a process that has no spans. A step cannot be later than its command.
        triggered = min(command.step_time.timestamp() - (0.0 if tracing.is_loaded() else skew), now)
        call = _by_id(command, local)
        found = (call.agent, call.end) if call else (_by_signature(command, local, triggered), triggered)
        put(local.origins, command.id, found, _MAX_ORIGINS)
    return found


def _by_id(command: Command, local: LocalSession) -> RecentCall | None:
    """Some providers use an id again in every response."""
    same = [call for call in local.recent if call.step_id == command.span_id or call.call_id == command.call_id]
    triggered = command.step_time.timestamp()
    return min(same, key=lambda call: abs(call.end - triggered), default=None)


def _by_signature(command: Command, local: LocalSession, triggered: float) -> AgentTurnState | None:
    """Of the agents that made that call, the one that made it most often."""
    agents = Counter(
        call.agent for call in local.recent if call.signature == command.call and call.end <= triggered + _SAME_STEP
    )
    return max(agents, key=lambda agent: (agent.name == command.agent, agents[agent]), default=None)
