"""Every release must read all of each committed sample, and go on from it. `write_samples.py` made them."""

import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest

from tests.formats.write_samples import CHARGE, LINKED, MAIL, NEARLY_STUCK, NOW, REFUND, SAMPLES, STOPPED, serving_at
from tests.kafka import workload
from tests.kafka.test_formats import sample
from tests.support.servers import tripcoil
from tripcoil.collector.errors import Unauthorized
from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Decision, Override
from tripcoil.detectors.decisions.book import Book, Row
from tripcoil.detectors.policy import Rulebook
from tripcoil.detectors.step import Step
from tripcoil.streams.history import DeadLetter, Entry, ServiceStatus, Summary
from tripcoil.streams.kafka.formats import CHECKPOINT_KEY, Checkpoint, Pack
from tripcoil.streams.stage import SESSIONS, Outbox
from tripcoil.streams.stages import stages

STAGES = {stage.name: stage for stage in stages(Rulebook(), None)}
BLOBS = {
    **{f"state FROM states WHERE stage = '{name}'": stage.state_type for name, stage in STAGES.items()},
    "command FROM feed": Command,
    "summary FROM sessions": Summary,
    "steps FROM steps": list[Step],
    "command FROM commands": Command,
    "letter FROM dead_letters": DeadLetter,
    "status FROM services": ServiceStatus,
    "row FROM shelf": Row,
    "override FROM audit": Override,
}
TOPICS = {
    **{name: Pack[tuple[str, stage.record_type]] for name, stage in STAGES.items()},
    **{f"{name}-changelog": stage.state_type for name, stage in STAGES.items()},
    "control": Command,
    "decisions": Decision,
    "history": Pack[Entry],
    "dead-letters": DeadLetter,
}


@pytest.fixture(params=sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def folder(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(tmp_path / "tripcoil.db")) as database:
        database.executescript((tmp_path / "tripcoil.sql").read_text())
    return tmp_path


def assert_all_read(stored, kind):
    """Decoding skips a field that it does not know, so what was read is written again and compared."""

    def assert_within(old, new, where):
        if isinstance(old, dict | list):
            for key in old if isinstance(old, dict) else range(len(old)):
                assert key in (new if isinstance(new, dict) else range(len(new))), f"{where}.{key} is no longer read"
                assert_within(old[key], new[key], f"{where}.{key}")
        else:
            assert old == new, where

    codec = msgspec.json if stored.startswith(b"{") else msgspec.msgpack
    assert_within(codec.decode(stored), codec.decode(codec.encode(codec.decode(stored, type=kind))), kind)


@pytest.mark.parametrize("blobs", BLOBS)
def test_all_of_the_data_folder_is_read(folder, blobs):
    with closing(sqlite3.connect(folder / "tripcoil.db")) as database:
        rows = database.execute(f"SELECT {blobs}").fetchall()
    assert rows
    for (stored,) in rows:
        assert_all_read(stored, BLOBS[blobs])


@pytest.mark.parametrize("topic", TOPICS)
def test_all_of_each_topic_is_read(topic):
    assert (records := sample(topic))
    for record in records:
        assert_all_read(record.value, Checkpoint if record.key == CHECKPOINT_KEY else TOPICS[topic])


async def test_a_server_goes_on_from_the_data_folder(folder):
    async with serving_at(NOW + 1, folder, folder / "policy.yaml") as client:

        async def rule(call):
            return ((await client.ask("/v1/check", call))["command"] or {}).get("rule")

        async def report(session):
            return await client.ask(f"/v1/sessions/{workload.name(session)}")

        in_force = [{"session": "killed"}, {"session": workload.name(STOPPED)}, {"session": "s", "tool": "charge"}]
        assert [await rule(call) for call in in_force] == ["override.kill", "repeat", "service.breaker"]

        assert [await rule(REFUND), await rule(REFUND | {"arguments": 8})] == ["risk.duplicate", "risk.r4_limit"]
        (staged,) = (await client.ask("/v1/approvals"))["approvals"]
        await client.ask("/v1/overrides", {"kind": "approve", "approval": staged["id"], "reason": "fine"})
        assert await rule(MAIL) is None

        for session in (NEARLY_STUCK, LINKED):  # turn 1 comes a second time
            await client.export(session, [1, 2])
            assert (await report(session))["tool_calls"] == 3
        assert "block" in {command["action"] for command in (await report(NEARLY_STUCK))["commands"]}
        await client.ask("/v1/report", CHARGE | {"session": "another"}, token="acme")
        assert await rule({"session": "third", "tenant": "acme"}) == "tenant.daily_cost_usd"

        for page in ("sessions", "trips", "dead-letters", "services", "spend"):
            assert (await client.ask(f"/v1/{page}"))[page.replace("-", "_")]
        assert (await client.ask("/v1/audit"))["overrides"][-1]["reason"] == "a sample"
        assert "stuck" in await client.ask("/v1/labels.csv")
        await client.ask(f"/v1/timeline?session={workload.name(STOPPED)}")
        with pytest.raises(Unauthorized):
            client.server.access.check("old", "agent")


def test_a_processor_and_a_control_process_go_on_from_the_topics():
    stage, out = STAGES[SESSIONS], Outbox()
    (stored,) = [record.value for record in sample("sessions-changelog") if record.key == b"session-0"]
    state = msgspec.msgpack.decode(stored, type=stage.state_type)
    for turn in (5, 6):  # turn 5 comes a second time
        for step in workload.steps(workload.request([0], turn), NOW):
            stage.apply("session-0", state, step, out)
    assert state.session.counts.tool_calls == 7
    assert "stop" in {notice.action for notice in state.session.standing.obeyed(NOW)}

    book, (claim,) = Book({}), [msgspec.json.decode(record.value, type=Decision) for record in sample("decisions")]
    assert book.apply(claim).action is None
    assert book.apply(msgspec.structs.replace(claim, id="k.2", window=60)).rule == "risk.duplicate"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tripcoil.db", "tokens.json", "policy.yaml"])
def test_a_newer_format_is_refused_and_left_as_it_is(folder, name):
    path = folder / name
    if name == "tripcoil.db":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        path.write_text('{"format": 99, "tokens": "of another shape"}')
    before, ports = path.read_bytes(), ["--otlp-grpc", "off", "--otlp-http", "127.0.0.1:0", "--control", "127.0.0.1:0"]
    done = tripcoil("serve", "--data-dir", folder, "--policy", folder / "policy.yaml", *ports, timeout=60)
    assert (done.returncode, name in done.stderr, "upgrade it" in done.stderr) == (2, True, True), done.stderr
    assert path.read_bytes() == before
