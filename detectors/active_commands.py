"""The life of a command, and the type that holds the active ones. command.py has a command's fields.

    issued -> published -> active -> covers a call -> acknowledged -> released or expired

1. Issued. A rule makes it with `CommandBuilder.issue`: after a call in `judge_deduplicated` (a Guard gets there through
   `judge`), before one in `admit.admit`, on a timer in `judge_silence`, and for a tenant, user or service in
   `fleet.routing.apply`. An operator's comes from `overrides.commands_for`, and a refused write's from
   `decisions.rulings`. `IssuedCommands.add_new` drops those that the session already has.
2. Published. `Outbox.issue` only queues it. The host then writes it to the history and to the command log, which
   control processes and Guards follow. One from a Guard or `/v1/check` goes first to the session's stage
   (`stages._accept_command`), which drops copies.
3. Active. Each follower passes it to `ActiveCommands.add`. A Guard holds its own at once (`Engine.adopt`).
   A command in shadow is only recorded, and is never active.
4. Covers a call. Before each call, `ActiveCommands.covering` finds the commands that `covers` says are for it.
   `admit.admit` adds those of the limits. The most severe halt refuses the call; nudges and degrades are advice.
5. Acknowledged. The agent says that it obeyed (`Engine.acknowledge`), or that it will (the `obey` field of a request to
   `/v1/check`). This is stored as an `Ack`, and does not end the command. A pause or a stop also reaches the session's
   state (`session.apply_command`).
6. Released, by another command whose `releases` is its id: at progress (`loops.ladder.release`), at a new turn
   (`IssuedCommands.end_turn`), after a probe (`fleet.services.add_call`), by an operator (`commands_for`), by a changed
   policy (`ControlService.lift_outdated`) or, for an approval's pause, by the `ClaimStateMachine`. Otherwise it expires
   at `expires_at`, and nothing is sent. At a new turn a Guard also drops the last turn's itself (`Engine.begin_turn`).

    scope           covers                                             outlasts the turn
    call            in its session, that tool with those arguments     only an override, or a limit per session
    tool            in its session, that tool                          the same, and a service's backoff
    turn            every call of its session                          no
    session         every call of its session                          yes
    service         in any session, the tools of that service          yes
    the others      every call of that workflow, tenant, user, or all  yes

One that names an `agent` covers only that agent's calls. An operator's command for a tool may name no session.
"""

import heapq
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from msgspec import Struct, structs

from tripcoil.detectors.command import OF_ONE_SESSION, SESSION_TENANT, Action, Command, Scope
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.content.arguments import remarked_subject
from tripcoil.detectors.policy import matches_any
from tripcoil.detectors.policy.merge import is_glob
from tripcoil.detectors.session_key import Label, Labelled, SessionKey, conflict
from tripcoil.detectors.step import Kind, Step

Target = tuple[str, str | None]  # whom a command is for: a kind, and a name
_ALL: Target = "all", None  # also where globs and services are held
UNNAMED = "(unnamed)"  # as an agent's name, where it is known not to be any agent that has one


class Call(Struct, gc=False):
    """A call that is about to run. With no tool, it is a model call."""

    session: str
    workflow: str = ""
    tenant: str = ""
    user: str = ""
    agent: str = ""  # its name; if unknown, a command for any one agent covers it
    tool: str | None = None
    signatures: tuple[str, ...] = ()  # every way in which traces may spell its arguments
    risk: int | None = None
    instance: str | None = None  # of the agent, where siblings of one name can be told apart

    @classmethod
    def of(cls, step: Step) -> "Call":
        """The call that a step records."""
        tool, found = step.name if step.kind is Kind.TOOL else None, (step.tool.call,) if step.tool else ()
        names = step.session, step.workflow, step.tenant, step.user, step.agent_name or UNNAMED
        return cls(*names, tool, found, step.risk, step.agent)


class ActiveCommands:
    """Commands may come twice, and a release before the command that it lifts."""

    def __init__(self) -> None:
        self._by_target: dict[Target, dict[str, Command]] = {}
        self._known: dict[str, Target | None] = {}  # by id: where it is held; None once lifted
        self._expiries: list[tuple[float, str]] = []
        self._instances: dict[str, str] = {}  # by id, for a command that is for one agent instance

    def __contains__(self, command_id: str | None) -> bool:
        """Also if it has been released, until it would have expired."""
        return command_id in self._known

    @property
    def is_empty(self) -> bool:
        return not self._by_target

    def add(self, command: Command, instance: str | None = None) -> bool:
        """Whether it was news."""
        if command.id in self._known:
            return False
        expires = command.expires_at.timestamp()
        if command.releases:
            self.drop(command.releases)
            self._remember(command.releases, None, expires)
        if command.shadow or command.releases:
            self._remember(command.id, None, expires)
        else:
            target = _target(command)
            self._by_target.setdefault(target, {})[command.id] = command
            self._remember(command.id, target, expires)
            if instance is not None:
                self._instances[command.id] = instance
        return True

    def expire(self, now: float) -> None:
        """Frees memory. What has expired is ignored whether or not this is called."""
        while self._expiries and self._expiries[0][0] <= now:
            _, command_id = heapq.heappop(self._expiries)
            self.drop(command_id)
            del self._known[command_id]

    def shed(self, most: int) -> None:
        """In a flood, forgets the tenth that would expire first, but nothing that an operator or the fleet said."""
        if len(self._known) <= most:
            return
        kept, excess = [], len(self._known) - most * 9 // 10
        for expiry in sorted(self._expiries):
            command = self.get(expiry[1]) if excess else None
            if not excess or (command and (command.scope not in OF_ONE_SESSION or command.is_override)):
                kept.append(expiry)
            else:
                self.drop(expiry[1])
                del self._known[expiry[1]]
                excess -= 1
        self._expiries = kept

    def in_force(self, now: float) -> Iterator[Command]:
        """With the resets and raised budgets that still hold, which are releases of no one command."""
        for commands in self._by_target.values():
            yield from (command for command in commands.values() if command.expires_at.timestamp() > now)

    def get(self, command_id: str) -> Command | None:
        target = self._known.get(command_id)
        return self._by_target.get(target, {}).get(command_id) if target else None

    def replace(self, command: Command) -> None:
        """For one that is held, and has the same target."""
        if target := self._known.get(command.id):
            self._by_target[target][command.id] = command

    def of_session(self, session: str, now: float) -> list[Command]:
        commands = self._by_target.get(("session", session), {})
        return [command for command in commands.values() if command.expires_at.timestamp() > now]

    def aims_at(self, sessions: Iterable[str], workflow: str, tenant: str, user: str) -> bool:
        """If not, no command covers any call that goes by these names."""
        held = self._by_target
        for session in sessions:
            if ("session", session) in held:
                return True
        return ("tenant", tenant) in held or ("user", user) in held or ("workflow", workflow) in held or _ALL in held

    def covering(self, call: Call, now: float) -> list[Command]:
        """The most severe first."""
        by_target = self._by_target
        if not by_target:
            return []
        named = ("session", call.session), ("tenant", call.tenant), ("user", call.user), ("workflow", call.workflow)
        found = [
            command
            for target in (*named, _ALL)
            if target in by_target
            for command in by_target[target].values()
            if covers(command, call, self._instances.get(command.id)) and command.expires_at.timestamp() > now
        ]
        return sorted(found, key=lambda command: -command.action.severity) if len(found) > 1 else found

    def _remember(self, command_id: str, target: Target | None, expires: float) -> None:
        if command_id not in self._known:
            heapq.heappush(self._expiries, (expires, command_id))
        self._known[command_id] = target

    def drop(self, command_id: str) -> None:
        if target := self._known.get(command_id):
            self._known[command_id] = None
            self._instances.pop(command_id, None)
            del self._by_target[target][command_id]
            if not self._by_target[target]:
                del self._by_target[target]


def signatures(tool: str, arguments: object | None) -> tuple[str, ...]:
    """Some instrumentations export a lone argument without its name."""
    if arguments is None:
        return ()
    spellings = [arguments, *arguments.values()] if isinstance(arguments, dict) and len(arguments) == 1 else [arguments]
    found = tuple(call_signature(tool, spelling) for spelling in spellings)
    return found if (subject := remarked_subject(tool, arguments)) is None else (*found, f"{subject:08x}")


def covers_agent(addressed: str | None, agent: str) -> bool:
    """A command that names no agent covers them all, and an agent with no known name is covered by any."""
    return not addressed or not agent or addressed == agent


def instance_of(command: Command, triggered_by: Step | None) -> str | None:
    """The one agent instance that a command is for. Loops go by instance, and every other rule by the agent's name."""
    if triggered_by is None or not command.is_loop:
        return None
    for_everyone = command.agent is None and command.scope is Scope.TURN and triggered_by.agent_name
    return None if for_everyone else triggered_by.agent


def covers(command: Command, call: Call, instance: str | None = None) -> bool:
    """For a command whose session, tenant or user is known to be the call's. `instance` comes from `instance_of`."""
    scope = command.scope
    if command.action is Action.RELEASE or not covers_agent(command.agent, call.agent):
        return False
    if instance is not None and call.instance not in (None, instance):
        return False
    if is_for_another(command, SessionKey(call.session, call.tenant, call.user)):
        return False
    if scope is Scope.WORKFLOW:
        return fnmatchcase(call.workflow, command.workflow or "")
    if scope not in (Scope.CALL, Scope.TOOL, Scope.SERVICE):
        return True
    if call.tool is None:
        return not command.action.halts  # advice about a tool is for the model
    if scope is Scope.SERVICE:
        return matches_any(command.service_tools, call.tool)
    if command.is_override:  # only an operator's names are globs
        names = [(call.tool, command.tool), (call.workflow, command.workflow), (call.tenant, command.tenant)]
        risky = command.risk is None or (call.risk is not None and call.risk >= command.risk)
        return risky and all(glob is None or fnmatchcase(name, glob) for name, glob in names)
    if command.tool is not None and command.tool != call.tool:
        return False
    if scope is Scope.TOOL or command.call is None:
        return True
    return command.call in call.signatures or command.subject in call.signatures


def is_for_another(command: Command, caller: Labelled, ignore: tuple[Label, ...] = ()) -> bool:
    """Whether it is for a different session with the caller's id."""
    if command.scope not in OF_ONE_SESSION:
        return False
    names_a_glob = command.scope is Scope.TOOL and command.is_override
    tenant = command.session_tenant if names_a_glob else command.tenant
    return conflict(command.owner or SessionKey("", tenant or "", command.user or ""), caller, ignore) is not None


def addressed_to(override: Command, owner: SessionKey) -> Command:
    """An operator names only a session. This adds whose it is, which keeps it from others who use that id."""
    if override.scope is not Scope.TOOL:
        names = {"workflow": owner.workflow or None, "tenant": owner.tenant or None, "user": owner.user or None}
        return structs.replace(override, owner=owner, **names)
    # Its own names are globs, which would miss an agent that gives none.
    tenant = {SESSION_TENANT: owner.tenant} if owner.tenant else {}
    return structs.replace(override, session=owner.id, owner=owner, evidence=override.evidence | tenant)


def _target(command: Command) -> Target:
    if command.scope in OF_ONE_SESSION and command.session is not None:
        return "session", command.session
    if command.scope is Scope.TENANT:
        return "tenant", command.tenant
    if command.scope is Scope.USER:
        return "user", command.user
    if command.scope is Scope.WORKFLOW and not is_glob(command.workflow or ""):
        return "workflow", command.workflow or ""
    return _ALL
