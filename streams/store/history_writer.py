"""Writes history, and deletes what is past its retention."""

import sqlite3
from itertools import groupby
from math import inf

import msgspec
from msgspec import structs

from tripcoil.collector.traffic_stats import MAX_SERVICES
from tripcoil.detectors.active_commands import instance_of
from tripcoil.detectors.bounded import put
from tripcoil.detectors.command import OF_THE_FLEET, Action, Command
from tripcoil.detectors.decisions import Erasure
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.step import Step
from tripcoil.streams.history import (
    Ack,
    DeadLetter,
    Entry,
    Issued,
    Label,
    Moved,
    ServiceStatus,
    SessionUpdate,
    TraceReport,
)
from tripcoil.streams.store.compression import compressed
from tripcoil.streams.store.erasure import erase_history
from tripcoil.streams.store.history_reader import (
    ADD_TO_SPEND,
    ENFORCED,
    SESSION_SPEND,
    SPEND_COLUMNS,
    STEPS_BETWEEN,
    HistoryReader,
    split_steps,
)

PRUNED_AT_ONCE = 500
_SAVE_SESSION = (
    "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT DO UPDATE SET "
    "updated = ?2, workflow = ?3, tenant = ?4, user = ?5, working = ?6, blocked_since = ?7, cost_usd = ?8, "
    "opened = ?9, steps = ?10, run = ?11, summary = ?12 WHERE (excluded.opened, excluded.steps) >= (opened, steps)"
)
_SAVE_SPEND = f"REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?, ?{', ?' * len(SPEND_COLUMNS)})"
# A monthly cap's stop outlasts the history of the session that triggered it.
_HAS_ENDED = "NOT (ends > ?1 AND json_extract(CAST(command AS TEXT), '$.rule') GLOB '*.monthly_*')"

_encode = msgspec.msgpack.Encoder().encode


class HistoryWriter:
    """The caller commits."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._run = database, database.execute
        self._reader = HistoryReader(database)
        self.trace_reports: dict[str, TraceReport] = {}  # by service

    def add(self, entries: list[Entry]) -> None:
        run = self._run
        for entry in entries:
            match entry:
                case SessionUpdate():
                    self._update(entry)
                case Issued(command, step):
                    self._issue(command, step)
                case Moved(session):
                    self._forget(session)
                case DeadLetter(command):
                    letter = (command.id, entry.key, entry.at, _encode(entry))
                    run("INSERT OR IGNORE INTO dead_letters VALUES (?, ?, ?, ?)", letter)
                case ServiceStatus(name):
                    run("REPLACE INTO services VALUES (?, ?)", (name, _encode(entry)))
                case Ack(session, command_id, at):
                    run("INSERT OR IGNORE INTO acks VALUES (?, ?, ?)", (command_id, session, at))
                case Label():
                    run("REPLACE INTO labels VALUES (?, ?, ?, ?)", structs.astuple(entry))
                case TraceReport(service):
                    put(self.trace_reports, service, entry, MAX_SERVICES)
                case Erasure():
                    erase_history(self._database, entry)

    def prune(self, before: float) -> None:
        """A little at a time, so that it never holds up a verdict. Daily spend and labels stay."""
        old = self._run("SELECT id FROM sessions WHERE updated < ? LIMIT ?", (before, PRUNED_AT_ONCE)).fetchall()
        for (session,) in old:
            self._run(
                f"INSERT INTO past_spend SELECT day, tenant, user, workflow, model, {SESSION_SPEND} "
                f"FROM spend WHERE session = ? {ADD_TO_SPEND}",
                (session,),
            )
            self._forget(session, before)
        for table in ("steps", "commands", "dead_letters", "acks"):
            where = f"at < ?1 AND {_HAS_ENDED}" if table == "commands" else "at < ?1"
            old_rows = f"SELECT rowid FROM {table} WHERE {where} LIMIT {PRUNED_AT_ONCE * 10}"
            self._run(f"DELETE FROM {table} WHERE rowid IN ({old_rows})", (before,))

    def prune_oldest(self, rows: int, live_since: float) -> bool:
        """Whether there was any to delete. A live session loses only steps: its totals and commands are in use."""
        changes = "SELECT total_changes()"
        before = self._run(changes).fetchone()
        (until,) = self._run("SELECT max(at) FROM (SELECT at FROM steps ORDER BY at LIMIT ?)", (rows,)).fetchone()
        (ended,) = self._run(
            "SELECT max(updated) FROM (SELECT updated FROM sessions ORDER BY updated LIMIT ?)", (rows,)
        ).fetchone()
        self.prune(min(each for each in (until, ended, live_since) if each is not None) + 1e-6)
        if self._run(changes).fetchone() == before:
            self._run("DELETE FROM steps WHERE rowid IN (SELECT rowid FROM steps ORDER BY at LIMIT ?)", (rows,))
        return bool(self._run(changes).fetchone() != before)

    def _issue(self, command: Command, step: Step | None) -> None:
        at = step.received if step else command.step_time.timestamp()
        agent = instance_of(command, step)
        weight = command.action.severity + ENFORCED * (command.action.halts and not command.shadow)
        ends = at if command.action is Action.RELEASE else command.expires_at.timestamp()
        row = (command.id, command.session, at, ends, weight, agent, msgspec.json.encode(command))
        if not self._run("INSERT OR IGNORE INTO commands VALUES (?, ?, ?, ?, ?, ?, ?)", row).rowcount:
            return
        ended = [command.releases] if command.releases else []
        if command.rule == Rule.RESET and command.session and not ended:
            # A reset also ends what no release names: commands in shadow, and a Guard's own.
            own = (each for each in self._reader.commands(command.session) if each.scope not in OF_THE_FLEET)
            ended = [each.id for each in own if not each.approval]
        for command_id in ended:
            self._run("UPDATE commands SET ends = min(ends, ?) WHERE id = ?", (at, command_id))

    def _update(self, update: SessionUpdate) -> None:
        """An update that comes late, or that a processor repeats after a crash, does not overwrite a newer one."""
        summary, count = update.summary, len(split_steps(update.steps))
        if count:
            self._add_steps(update, count)
        row = (
            summary.session,
            summary.updated,
            summary.workflow,
            summary.tenant,
            summary.user,
            summary.working,
            summary.blocked_since,
            summary.counts.cost_usd,
            summary.opened,
            update.first + count,
            summary.run or None,
            compressed(_encode(summary)),
        )
        if self._run(_SAVE_SESSION, row).rowcount:
            for spend in update.spend:
                day, model, *totals = structs.astuple(spend)
                key = summary.session, summary.opened, day, model
                self._run(_SAVE_SPEND, (*key, summary.tenant, summary.user, summary.workflow, *totals))

    def _add_steps(self, update: SessionUpdate, count: int) -> None:
        """Rows never overlap, so a reader can find any range of a session's steps by their numbers."""
        key, first, at = (update.key, update.summary.opened), update.first, update.summary.updated
        insert = "INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?)"
        has_later_steps = "SELECT 1 FROM sessions WHERE id = ? AND (opened, steps) > (?, ?)"
        if not self._run(has_later_steps, (*key, first)).fetchone():
            self._run(insert, (*key, first, at, compressed(bytes(update.steps))))
            return
        rows = self._run(STEPS_BETWEEN, (*key, first, first + count))
        held = {number for start, packed in rows for number in range(start, start + len(split_steps(packed)))}
        for is_held, group in groupby(enumerate(split_steps(update.steps), first), lambda step: step[0] in held):
            if not is_held:
                numbers, steps = zip(*group, strict=True)
                self._run(insert, (*key, numbers[0], at, compressed(_encode(steps))))

    def _forget(self, session: str, before: float = inf) -> None:
        self._run("DELETE FROM sessions WHERE id = ?", (session,))
        self._run(f"DELETE FROM commands WHERE session = ?2 AND {_HAS_ENDED}", (before, session))
        for table in ("steps", "spend"):
            self._run(f"DELETE FROM {table} WHERE session = ?", (session,))
