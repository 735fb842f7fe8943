"""A damaged database, and one that is too large."""

import logging
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.core.bench import START
from tests.streams.test_embedded import STUCK, Host, calls
from tests.support.cli import cli
from tripcoil.collector.errors import Unavailable
from tripcoil.detectors.policy.schema import Retention
from tripcoil.streams import view
from tripcoil.streams.store.database import FILE_NAME, open_database
from tripcoil.streams.store.integrity import Integrity


async def stored(folder):
    host = Host(folder)
    await host.send(calls("one", 3, **STUCK))
    host.view.database.close()
    return folder / FILE_NAME


def zero_page(path, number):
    with path.open("r+b") as file:
        file.seek((number - 1) * 4096)
        file.write(bytes(4096))


async def test_a_zeroed_page_is_found_in_any_table_or_index(tmp_path):
    path = await stored(tmp_path)
    whole = path.read_bytes()
    with closing(sqlite3.connect(path)) as database:
        pages = dict(database.execute("SELECT name, rootpage FROM sqlite_master WHERE rootpage"))
    assert len(pages) > 20
    for name, page in {"none": None, **pages}.items():
        path.write_bytes(whole)
        if page:
            zero_page(path, page)
        with closing(open_database(tmp_path)) as database:
            await (integrity := Integrity(database)).scan()
        assert bool(integrity.problem) == bool(page), name


async def test_replay_names_a_damaged_database(tmp_path):
    with closing(sqlite3.connect(path := await stored(tmp_path))) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'steps'").fetchone()
    zero_page(path, page)
    done = cli("replay", "--data-dir", tmp_path)
    assert done.exit_code == 2 and "database is damaged" in done.stderr


async def test_a_zeroed_page_is_found_within_long_values(tmp_path):
    host, path = Host(tmp_path), tmp_path / FILE_NAME
    await host.send(calls("long", 200))
    host.view.database.close()
    whole = path.read_bytes()
    with closing(sqlite3.connect(path)) as database:
        (steps,) = database.execute("SELECT steps FROM steps").fetchone()
    zero_page(path, whole.rindex(steps[-100:]) // 4096 + 1)
    with closing(open_database(tmp_path)) as database:
        assert database.execute("PRAGMA quick_check").fetchone() == ("ok",)
        await (integrity := Integrity(database)).scan()
    assert "the table steps" in integrity.problem


@pytest.mark.parametrize("garbage", ["x'c1c1'", "zeroblob(90)", "substr({}, 1, 20)", "'text'", "x''", "NULL"])
@pytest.mark.parametrize(("table", "column"), [("states", "state"), ("feed", "command")])
async def test_a_damaged_row_refuses_spans_with_one_message(tmp_path, caplog, table, column, garbage):
    with closing(sqlite3.connect(await stored(tmp_path))) as database, database:
        database.execute(f"UPDATE {table} SET {column} = {garbage.format(column)}")
        database.execute("UPDATE feed SET expires = 1e12")
    host = Host(tmp_path)
    await host.host.start()
    for session in ("one", "other"):
        with pytest.raises(Unavailable, match="damaged"):
            await host.send(calls(session, 1))
    await host.host.stop()
    (record,) = [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert "restore the data folder" in record.message and not record.exc_info


@pytest.mark.parametrize("lose", ["folder", "file", "log", "replaced", "emptied"])
async def test_spans_are_not_acknowledged_into_a_file_that_is_gone(tmp_path, lose):
    (folder := tmp_path / "data").mkdir()
    host, path = Host(folder), folder / FILE_NAME
    await host.send(calls("one", 1))
    {
        "folder": lambda: shutil.rmtree(folder),
        "file": path.unlink,
        "log": (folder / f"{FILE_NAME}-wal").unlink,
        "replaced": lambda: shutil.copy(path, tmp_path / "copy").replace(path),
        "emptied": lambda: path.write_bytes(b""),
    }[lose]()
    with pytest.raises(Unavailable, match="damaged or gone"):
        await host.send(calls("two", 1))


async def filled(folder):
    host = Host(folder)
    for number in range(40):
        steps = calls(f"session {number}", 50)
        for step in steps:
            step.received += number * 100
        await host.send(steps)
    return host


async def test_past_its_size_the_oldest_history_goes_and_live_sessions_stay(tmp_path):
    host = await filled(tmp_path)
    size, states = host.host.load().bytes, host.host.load().keys
    await host.view.prune(START + 5000, Retention())
    assert len(host.stored("session 0")) == 50
    await host.view.prune(START + 5000, Retention(max_size=size * 0.8))
    kept = [bool(host.stored(f"session {number}")) for number in range(40)]
    assert kept == sorted(kept) and 5 < sum(kept) < 35
    assert host.host.load().keys == states
    assert host.view.history.summary("session 0").counts.tool_calls == 50
    await host.view.prune(START + 10**5, Retention(max_size=1))
    assert not list(host.view.history.summaries())


async def test_a_small_disk_lowers_the_size(tmp_path, monkeypatch, caplog):
    host, usage = await filled(tmp_path), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(view, "LEAST_SIZE", host.host.load().bytes * 0.8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0))
    await host.view.prune(START + 5000, Retention())
    assert not host.stored("session 0") and host.stored("session 39")
    assert caplog.text.count("the oldest history goes early") == 1
