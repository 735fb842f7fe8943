"""Every release must read all of each committed sample, and go on from it. `write_samples.py` made them."""

import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import msgspec
import pytest

from tests.formats.write_samples import (
    CHARGE,
    LINKED,
    MAIL,
    NEARLY_STUCK,
    NOW,
    REFUND,
    SAMPLES,
    STOPPED,
    serving_at,
    turns_of,
)
from tests.kafka import workload
from tests.kafka.test_task import ONE_EACH, Partition, records
from tests.support.servers import tripcoil
from tripcoil.collector.errors import Unauthorized
from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Decision, Override
from tripcoil.detectors.decisions.rows import Row
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.step import Step
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.history import DeadLetter, Entry, ServiceStatus, Summary
from tripcoil.streams.kafka.formats import OutgoingRecord, ProduceBatch, RecordBatch, decode_history
from tripcoil.streams.kafka.snapshots import Part, Snapshots
from tripcoil.streams.kafka.store import CHECKPOINT_KEY, Checkpoint
from tripcoil.streams.stage import SESSIONS, Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store import compression
from tripcoil.streams.store.compression import decompressed
from tripcoil.streams.store.database import open_database
from tripcoil.streams.store.history_reader import decode_command
from tripcoil.streams.view import View

STAGES = {stage.name: stage for stage in stages(CompiledPolicy(), None)}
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
    **{name: RecordBatch[tuple[str, stage.record_type]] for name, stage in STAGES.items()},
    **{f"{name}-changelog": stage.state_type for name, stage in STAGES.items()},
    "control": Command,
    "decisions": Decision,
    "history": RecordBatch[Entry],
    "dead-letters": DeadLetter,
}


@pytest.fixture(params=sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def folder(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(tmp_path / "tripcoil.db")) as database:
        database.executescript((tmp_path / "tripcoil.sql").read_text())
    return tmp_path


def messages(folder, topic, file="topics.jsonl"):
    lines = msgspec.json.Decoder(OutgoingRecord).decode_lines((folder / file).read_bytes())
    return [message for message in lines if message.topic == topic]


def assert_all_read(stored, kind):
    """Decoding skips a field that it does not know, so what was read is written again and compared."""

    def assert_within(old, new, where):
        if isinstance(old, dict | list):
            for key in old if isinstance(old, dict) else range(len(old)):
                assert key in (new if isinstance(new, dict) else range(len(new))), f"{where}.{key} is no longer read"
                assert_within(old[key], new[key], f"{where}.{key}")
        else:
            assert old == new, where

    def without_loop_evidence(value):
        """It starts afresh where format 1 stored a trail. What is held against an agent stays."""
        for agent in value[0]["loops"][0].values() if kind is STAGES[SESSIONS].state_type and value[0] else ():
            del agent[11:16]
        return value

    stored = decompressed(stored)
    codec = msgspec.json if stored.startswith(b"{") else msgspec.msgpack
    again = codec.encode(codec.decode(stored, type=kind))
    assert_within(*(without_loop_evidence(codec.decode(each)) for each in (stored, again)), kind)


@pytest.mark.parametrize("blobs", BLOBS)
def test_all_of_the_data_folder_is_read(folder, blobs):
    with closing(sqlite3.connect(folder / "tripcoil.db")) as database:
        rows = database.execute(f"SELECT {blobs}").fetchall()
    assert rows
    for (stored,) in rows:
        assert_all_read(stored, BLOBS[blobs])


@pytest.mark.parametrize("topic", TOPICS)
def test_all_of_each_topic_is_read(folder, topic):
    assert messages(folder, topic)
    for record in messages(folder, topic):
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
        (staged,) = [each for each in (await client.ask("/v1/approvals"))["approvals"] if each["claim"]["risk"] < 4]
        await client.ask("/v1/overrides", {"kind": "approve", "approval": staged["id"], "reason": "fine"})
        assert await rule(MAIL) is None

        for session in (NEARLY_STUCK, LINKED):  # turn 1 comes a second time
            await client.export(session, [1, 2])
            assert (await report(session))["tool_calls"] == 3
        await client.export(NEARLY_STUCK, [3, 4])  # format 1's loop evidence starts afresh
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


@pytest.mark.parametrize("name", STAGES)
def test_a_processor_takes_the_inputs_and_restores_the_changelogs(folder, name):
    fresh = Partition(stage=STAGES[name]).feed(*messages(folder, name))
    restored = Partition(messages(folder, f"{name}-changelog"), STAGES[name])
    assert fresh.commit().keys() == restored.commit().keys() != set()
    assert restored.store.checkpoint.offset == fresh.store.checkpoint.offset > 0
    assert fresh.on("set-aside") == restored.on("set-aside") == []


def test_a_processor_and_a_control_process_go_on_from_the_topics(folder):
    partition, batch, more = (
        Partition(messages(folder, "sessions-changelog"), STAGES[SESSIONS]),
        ProduceBatch(ONE_EACH),
        Outbox(),
    )
    more.send_steps(workload.steps(turns_of(STOPPED, [5, 6]), NOW))  # turn 5 comes a second time
    batch.add(more)
    partition.feed(
        *messages(folder, SESSIONS), *(each for each in batch.records(NOW) if each.topic == SESSIONS), first=0
    )
    partition.commit()

    view, session = View(open_database(None)), workload.name(STOPPED)
    for message in messages(folder, "history") + partition.on("history"):
        view.history_writer.add(decode_history(message.value).items)
    assert (view.history.summary(session).counts.tool_calls, len(list(view.history.steps(session)))) == (7, 14)
    view.command_log.add(enumerate(decode_command(message.value) for message in messages(folder, "control")))
    assert "stop" in {command.action for command in view.active_commands.of_session(session, NOW)}

    decisions = [msgspec.json.decode(message.value, type=Decision) for message in messages(folder, "decisions")]
    assert [view.claims.decide(decision).action for decision in decisions] == [None] * 4
    again = [view.claims.decide(msgspec.structs.replace(decisions[n], id="k.2")).rule for n in (0, 2)]
    assert (again, view.claims.audit(9)) == (["risk.duplicate", "service.breaker"], decisions[3:])


async def test_a_control_process_starts_from_a_snapshot_of_the_decisions(folder):
    class FromTheSample(Snapshots):
        async def _records(self):
            for record in records(messages(folder, "decisions", "snapshot.jsonl")):
                assert_all_read(record.value, Part)
                yield record

    view = View(open_database(None))
    await FromTheSample(KafkaConnection(servers=()), None, view).restore(0)
    with closing(open_database(folder)) as database:
        whole, keys = View(database).claims, [key for (key,) in database.execute("SELECT key FROM shelf")]
        assert list(map(view.claims.get, keys)) == list(map(whole.get, keys)) != []
        assert view.claims.audit(9) == whole.audit(9) != []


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


def test_the_dictionary_that_stored_rows_need_has_not_changed():
    dictionary = Path(compression.__file__).with_name("dictionary.bin").read_bytes()
    assert sha256(dictionary).hexdigest().startswith("62cb35967e0ad23f")
