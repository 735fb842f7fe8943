"""Reads history: sessions, their steps and commands, dead letters, labels and spend."""

import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import structs

from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.step import Step
from tripcoil.streams.history import DeadLetter, Label, ServiceStatus, Summary
from tripcoil.streams.store.compression import decompressed

SPEND_COLUMNS = ("calls", "unpriced_calls", "input_tokens", "output_tokens", "cost_usd", "saved_usd", "ignored_usd")
# Those columns of the table `spend`. A halt of a session that an operator calls healthy has saved nothing.
SESSION_SPEND = ", ".join(SPEND_COLUMNS).replace(
    "saved_usd", "saved_usd * (session NOT IN (SELECT session FROM labels WHERE label = 'healthy')) AS saved_usd"
)
ADD_TO_SPEND = f"ON CONFLICT DO UPDATE SET {', '.join(f'{name} = {name} + excluded.{name}' for name in SPEND_COLUMNS)}"
SPEND_GROUPS = ("day", "tenant", "user", "workflow", "model")
ENFORCED = 10  # added to the severity of a halt that is not in shadow, so that it outweighs any that is
# The rows of a session and lifetime that hold the steps numbered from ?3, up to but not including ?4.
STEPS_BETWEEN = (
    "SELECT first, steps FROM steps WHERE session = ?1 AND opened = ?2 AND first < ?4 AND first >= "
    "ifnull((SELECT max(first) FROM steps WHERE session = ?1 AND opened = ?2 AND first <= ?3), 0)"
)
T = TypeVar("T")


def _reader_of(decoder: "msgspec.msgpack.Decoder[T]") -> Callable[[Any], T]:
    return lambda row: decoder.decode(decompressed(row))


_decode_summary = _reader_of(msgspec.msgpack.Decoder(Summary))
_decode_steps = _reader_of(msgspec.msgpack.Decoder(list[Step]))
split_steps = _reader_of(msgspec.msgpack.Decoder(list[msgspec.Raw]))
decode_command = msgspec.json.Decoder(Command).decode
_decode_step = msgspec.msgpack.Decoder(Step).decode
_COLUMNS = "s.id, s.updated, s.workflow, s.tenant, s.user, s.working, s.blocked_since, s.cost_usd"
_NAMES = ("s.id", "s.workflow", "s.tenant", "s.user")
# LIKE is much the faster, but ignores case only in ASCII.
_LIKE = " OR ".join(f"{name} LIKE :pattern ESCAPE '!'" for name in _NAMES)
_MATCHES = f"CASE WHEN :folded IS NULL THEN {_LIKE} ELSE instr(fold({' || char(0x1f) || '.join(_NAMES)}), :folded) END"
_TRIPPED = f"s.id IN (SELECT session FROM commands WHERE weight >= {Action.BLOCK.severity})"


class SessionRow(NamedTuple):
    """Enough of a session to rank it."""

    id: str
    updated: float
    workflow: str
    tenant: str
    user: str
    working: bool = False
    blocked_since: float | None = None
    cost_usd: float = 0.0


class MostSevereCommand(NamedTuple):
    """The most severe active command of a session; of several, the earliest."""

    id: str
    at: float
    weight: int


class StoredCommand(NamedTuple):
    command: Command
    at: float
    ends: float
    agent: str | None


class HistoryReader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        database.create_function("fold", 1, _fold, deterministic=True)

    def summary(self, session: str) -> Summary | None:
        row = self._run("SELECT summary FROM sessions WHERE id = ?", (session,)).fetchone()
        return _decode_summary(row[0]) if row else None

    def summaries(self) -> Iterator[Summary]:
        """In the order in which the sessions began."""
        return (_decode_summary(summary) for (summary,) in self._run("SELECT summary FROM sessions ORDER BY rowid"))

    def set_apart(self, since: float, limit: int) -> list[Summary]:
        """Recent sessions that were renamed because another user or workflow used their id first."""
        query = "SELECT summary FROM sessions WHERE updated > ? AND id GLOB '*~*:*' ORDER BY updated DESC LIMIT ?"
        return [_decode_summary(summary) for (summary,) in self._run(query, (since, limit))]

    def summaries_of_run(self, run: str, limit: int) -> list[Summary]:
        """The most recently active first."""
        rows = self._run("SELECT summary FROM sessions WHERE run = ? ORDER BY updated DESC LIMIT ?", (run, limit))
        return [_decode_summary(summary) for (summary,) in rows]

    def commands(self, session: str) -> list[Command]:
        rows = self._run("SELECT command FROM commands WHERE session = ? ORDER BY rowid", (session,))
        return [decode_command(command) for (command,) in rows]

    def steps(self, session: str) -> Iterator[Step]:
        """In the order in which they were judged."""
        for (packed,) in self._run("SELECT steps FROM steps WHERE session = ? ORDER BY opened, first", (session,)):
            yield from _decode_steps(packed)

    def report(self, summary: Summary) -> dict[str, Any]:
        """The object that replay prints."""
        counts = summary.counts
        unpriced = counts.unpriced_calls and not counts.cost_usd
        return {
            "session": summary.session,
            "workflow": summary.workflow or None,
            "tenant": summary.tenant or None,
            "user": summary.user or None,
            "outcome": summary.outcome or None,
            **structs.asdict(counts),
            "cost_usd": None if unpriced else round(counts.cost_usd, 10),
            "estimated": counts.unpriced_calls > 0,
            "commands": self.commands(summary.session),
        }

    def dead_letters(self, limit: int, offset: int = 0) -> list[DeadLetter]:
        """The newest first."""
        rows = self._run("SELECT letter FROM dead_letters ORDER BY at DESC LIMIT ? OFFSET ?", (limit, offset))
        return [msgspec.msgpack.decode(letter, type=DeadLetter) for (letter,) in rows]

    def services(self, now: float) -> list[ServiceStatus]:
        rows = self._run("SELECT status FROM services ORDER BY name")
        statuses = [msgspec.msgpack.decode(status, type=ServiceStatus) for (status,) in rows]
        for status in statuses:
            if status.probe_at is not None and now >= status.probe_at:
                status.phase = Phase.HALF_OPEN
        return statuses

    def spend(self, first_day: int, last_day: int, by: Sequence[str] = SPEND_GROUPS) -> Iterator[tuple[Any, ...]]:
        """Rows of the columns in `by`, which are never a user's text, and then SPEND_COLUMNS."""
        groups, sums = ", ".join(by), ", ".join(f"sum({name})" for name in SPEND_COLUMNS)
        part = f"SELECT {groups}, {{}} FROM {{}} WHERE day BETWEEN ?1 AND ?2"
        rows = f"{part.format(SESSION_SPEND, 'spend')} UNION ALL {part.format(', '.join(SPEND_COLUMNS), 'past_spend')}"
        return self._run(
            f"SELECT {groups}, {sums} FROM ({rows}) GROUP BY {groups} ORDER BY {groups}", (first_day, last_day)
        )

    def sessions_of(self, payer: str, name: str) -> set[str]:
        """Of a tenant or a user. A session that only asked before its calls is known by its commands."""
        commanded = f"json_extract(CAST(command AS TEXT), '$.{payer}') = ?1 AND session NOT NULL"
        query = (
            f"SELECT id FROM sessions WHERE {payer} = ?1 UNION SELECT session FROM spend WHERE {payer} = ?1 UNION "
            f"SELECT session FROM commands WHERE {commanded} "
            f"EXCEPT SELECT id FROM sessions WHERE {payer} NOT IN ('', ?1)"
        )
        return {session for (session,) in self._run(query, (name,)) if session}

    def payers(self) -> set[tuple[str, str]]:
        """Every tenant and user that have been seen together."""
        tables = ("sessions", "spend", "past_spend")
        return set(self._run(" UNION ".join(f"SELECT tenant, user FROM {table}" for table in tables)))

    def is_empty(self) -> bool:
        return self._run("SELECT 1 FROM sessions LIMIT 1").fetchone() is None

    def sources(self) -> dict[str, float]:
        """Who reported the latest steps, and when each last did."""
        rows = self._run("SELECT steps FROM steps ORDER BY at DESC LIMIT 200").fetchall()
        steps = (_decode_step(step) for (packed,) in reversed(rows) for step in split_steps(packed)[-10:])
        return {step.source: step.received for step in steps}

    def sessions(self, text: str, limit: int, by_cost: bool, tripped: bool = False) -> Iterator[SessionRow]:
        """The latest first, or the costliest. `text` is part of an id, a workflow, a tenant or a user."""
        where, order = f"({_MATCHES}) AND {_TRIPPED}" if tripped else _MATCHES, "cost_usd" if by_cost else "updated"
        query = f"SELECT {_COLUMNS} FROM sessions s WHERE {where} ORDER BY {order} DESC LIMIT :limit"
        return map(SessionRow._make, self._run(query, {**_searching(text), "limit": limit}))

    def spelling(self, column: str, name: str) -> str | None:
        """The name as some session has it, or else one that differs only in case. `column` is never a user's text."""
        query = f"SELECT {column} FROM sessions WHERE {column} = ? {{}} LIMIT 1"
        rows = (self._run(query.format(collation), (name,)).fetchone() for collation in ("", "COLLATE NOCASE"))
        return next((row[0] for row in rows if row), None)

    def active(self, text: str, updated_since: float, ended_since: float, blocked_since: float) -> Iterator[SessionRow]:
        """Sessions that are at work, that have just ended it, or that wait for something."""
        query = (
            f"SELECT {_COLUMNS} FROM sessions s WHERE updated > :updated AND (working OR updated > :ended) "
            f"AND ({_MATCHES}) UNION ALL "
            f"SELECT {_COLUMNS} FROM sessions s WHERE blocked_since > :blocked AND ({_MATCHES})"
        )
        values = {**_searching(text), "updated": updated_since, "ended": ended_since, "blocked": blocked_since}
        return map(SessionRow._make, self._run(query, values))

    def active_by_workflow(self, since: float) -> list[tuple[str, int]]:
        return self._run("SELECT workflow, count(*) FROM sessions WHERE updated > ? GROUP BY 1", (since,)).fetchall()

    def blocked(self, since: float) -> list[tuple[str, str, float]]:
        """Each session that began to wait since then, with its workflow and when."""
        query = "SELECT id, workflow, blocked_since FROM sessions WHERE blocked_since >= ?"
        return self._run(query, (since,)).fetchall()

    def commanded(
        self, text: str, now: float, session: str | None = None
    ) -> Iterator[tuple[SessionRow, MostSevereCommand]]:
        """Sessions with a command in force: their own, or a wider stop that left them a dead letter."""
        index, where = ("commands_by_end", "") if session is None else ("commands_by_session", "AND session = :session")
        query = (
            f"SELECT {_COLUMNS}, c.id, c.at, c.weight FROM (SELECT id, session, at, weight, max(weight * 1e10 - at) "
            "FROM (SELECT id, session, at, weight "
            f"FROM commands INDEXED BY {index} WHERE ends > :now AND weight UNION ALL "
            "SELECT id, d.session, c.at, weight FROM commands c INDEXED BY commands_by_end "
            f"CROSS JOIN dead_letters d ON d.command = id WHERE ends > :now) WHERE true {where} GROUP BY session) c "
            f"CROSS JOIN sessions s ON s.id = c.session WHERE ({_MATCHES})"
        )
        rows = self._run(query, {**_searching(text), "now": now, "session": session})
        return ((SessionRow._make(row[:-3]), MostSevereCommand._make(row[-3:])) for row in rows)

    def command(self, command_id: str) -> StoredCommand | None:
        return next(iter(self._commands("id = ?", command_id)), None)

    def latest_commands(self, session: str, limit: int) -> list[StoredCommand]:
        """The newest first."""
        return self._commands("session = ? ORDER BY rowid DESC LIMIT ?", session, limit)

    def halts(self, session: str, now: float) -> list[StoredCommand]:
        """The halts in force that the session triggered or is named in."""
        where = "session = ? AND +ends > ? AND weight >= ? ORDER BY weight DESC, at LIMIT 100"
        return self._commands(where, session, now, ENFORCED)

    def last_trip(self, session: str) -> StoredCommand | None:
        halts = self._commands(
            "session = ? AND weight >= ? ORDER BY rowid DESC LIMIT 1", session, Action.BLOCK.severity
        )
        return next(iter(halts), None)

    def trips(self, least: Action, limit: int, offset: int) -> list[StoredCommand]:
        """Of every session, the newest first."""
        where = f"weight % {ENFORCED} >= ? ORDER BY at DESC, rowid DESC LIMIT ? OFFSET ?"
        return self._commands(where, least.severity, limit, offset)

    def halted_sessions(self, workflow: str, limit: int) -> list[str]:
        """Also in shadow. The latest first."""
        query = (
            "SELECT session FROM commands c CROSS JOIN sessions s ON s.id = session "
            f"WHERE weight % {ENFORCED} >= ? AND workflow = ? GROUP BY session ORDER BY max(at) DESC, session LIMIT ?"
        )
        return [session for (session,) in self._run(query, (Action.BLOCK.severity, workflow, limit))]

    def acks(self, session: str) -> dict[str, float]:
        """By command, when an agent said that it obeyed."""
        return dict(self._run("SELECT command, at FROM acks WHERE session = ?", (session,)))

    def label(self, session: str) -> Label | None:
        row = self._run("SELECT * FROM labels WHERE session = ? AND label IS NOT NULL", (session,)).fetchone()
        return Label(*row) if row else None

    def labels(self) -> list[Label]:
        return [Label(*row) for row in self._run("SELECT * FROM labels WHERE label IS NOT NULL ORDER BY at")]

    def step_count(self, session: str) -> int:
        return sum(count for _, count in self._lifetimes(session))

    def steps_between(self, session: str, start: int, end: int) -> dict[int, Step]:
        """In order, by number from 0. Those past their retention are missing."""
        found: dict[int, Step] = {}
        base = 0
        for opened, count in self._lifetimes(session):
            rows = self._run(f"{STEPS_BETWEEN} ORDER BY first", (session, opened, start - base, end - base))
            for first, packed in rows:
                for number, step in enumerate(split_steps(packed), base + first):
                    if start <= number < end:
                        found[number] = _decode_step(step)
            base += count
        return found

    def first_step_since(self, session: str, received: float) -> int | None:
        """The number of the first step in the first stored batch that was received since then."""
        query = "SELECT opened, first FROM steps WHERE session = ? AND +at >= ? ORDER BY opened, first LIMIT 1"
        row = self._run(query, (session, received)).fetchone()
        return row and int(row[1] + sum(count for opened, count in self._lifetimes(session) if opened < row[0]))

    def steps_since(self, session: str, received: float, most: int) -> dict[int, Step]:
        """The latest of them, by number."""
        end, first = self.step_count(session), self.first_step_since(session, received)
        return {} if first is None else self.steps_between(session, max(end - most, first), end)

    def _lifetimes(self, session: str) -> list[tuple[float, int]]:
        """When each opened, and its number of steps. A session that comes back after it expired counts from 0."""
        found: list[tuple[float, int]] = []
        query = (
            "SELECT opened, first, steps FROM steps WHERE session = ? AND opened < ? ORDER BY 1 DESC, 2 DESC LIMIT 1"
        )
        while row := self._run(query, (session, found[-1][0] if found else float("inf"))).fetchone():
            found.append((row[0], row[1] + len(split_steps(row[2]))))
        return found[::-1]

    def _commands(self, where: str, *values: object) -> list[StoredCommand]:
        rows = self._run(f"SELECT command, at, ends, agent FROM commands WHERE {where}", values)
        return [StoredCommand(decode_command(command), *rest) for command, *rest in rows]


def _searching(text: str) -> dict[str, str | None]:
    pattern = f"%{re.sub('[%_!]', lambda special: '!' + special[0], text)}%"
    return {"pattern": pattern, "folded": None if text.isascii() else _fold(text)}


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
