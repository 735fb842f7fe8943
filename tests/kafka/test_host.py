"""The host in this process, on a real broker."""

import asyncio
import json
import os
import time
from unittest import mock

import msgspec
import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from faust.types import TP

import tripcoil
from tests.kafka import workload
from tests.kafka.conftest import hosted, until
from tests.otlp import requests
from tests.support import kafka
from tests.support.parts import eventually
from tripcoil.collector.translate import translate
from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.file import parse_policy
from tripcoil.streams.history import Issued
from tripcoil.streams.kafka import materializer
from tripcoil.streams.kafka.errors import KafkaSetupError, NewerFormat
from tripcoil.streams.kafka.faust_overrides import Consumer
from tripcoil.streams.kafka.formats import FORMAT_HEADER, ProduceBatch, partition_of
from tripcoil.streams.kafka.host import KafkaHost
from tripcoil.streams.kafka.recorded import read_history
from tripcoil.streams.kafka.store import Store
from tripcoil.streams.kafka.topics import DEAD_LETTERS, SET_ASIDE, TOPICS, ensure_topics
from tripcoil.streams.kafka.writer import Producer
from tripcoil.streams.stage import Outbox
from tripcoil.streams.store.history_reader import HistoryReader

pytestmark = pytest.mark.slow

BODIES = [workload.request(range(9), number) for number in range(12)]


async def read(topics, name):
    return await asyncio.to_thread(topics.read, name)


async def write(topics, name, value, **options):
    await asyncio.to_thread(topics.write, name, value, **options)


async def create(topics, name, partitions):
    admin = AIOKafkaAdminClient(**topics.connection.client_options())
    await admin.start()
    await admin.create_topics([NewTopic(topics.connection.topic(name), partitions, 1)])
    await admin.close()


async def send(host, bodies):
    for body in bodies:
        await host.publish(workload.outbox(body))


async def judged_as_in_replay(view, bodies):
    expected = workload.undisturbed(bodies)
    await until(lambda: workload.verdicts(view.history) == expected)
    return expected


def claim(attempt):
    return Claim(id=f"k.{attempt}", at=time.time(), key="k", session="s", tool="pay", call="c", risk=3, window=60)


async def test_a_run_that_spans_a_restart_is_judged_as_in_replay_and_recorded(topics, tmp_path):
    async with hosted(topics, folder=tmp_path) as (host, view):
        await host.publish_policy(b'{"version": "7"}')
        await send(host, BODIES[:2])
        await judged_as_in_replay(view, BODIES[:2])
    between = time.time()
    async with hosted(topics, folder=tmp_path) as (host, view):
        await send(host, BODIES[2:])
        expected = await judged_as_in_replay(view, BODIES)

    control = {record.key.decode(): json.loads(record.value) for record in await read(topics, "control")}
    assert control.pop("policy") == {"version": "7"}
    assert sorted(control) == sorted(each for _, ids in expected.values() for each in ids)
    assert all(command["id"] == key for key, command in control.items())
    stopped = {json.loads(record.value)["command"]["session"] for record in await read(topics, DEAD_LETTERS)}
    assert stopped == {"session-0", "session-3", "session-6"}
    for topic in TOPICS:
        version = b"2" if topic.endswith("changelog") else b"1"
        assert all((FORMAT_HEADER, version) in record.headers for record in await read(topics, topic))
    assert len({record.partition for record in await read(topics, "history")}) > 1

    assert workload.verdicts(HistoryReader(await read_history(topics.connection))) == expected
    assert len(list(HistoryReader(await read_history(topics.connection, until=between)).steps("session-1"))) == 4
    assert len(list(HistoryReader(await read_history(topics.connection, since=between)).steps("session-1"))) == 20


async def test_a_standby_takes_over_without_reading_its_states_again_and_no_work_shows_twice(topics, monkeypatch):
    restored, restore = [], Store.restore

    def counted(store, records, offset):
        restored.extend(record.key for record in records if record.offset > store.restored_to)
        restore(store, records, offset)

    def copies(host):
        return {(tp, *each) for tp, store in host._processor._stores.items() for each in store.states()}

    monkeypatch.setattr(Store, "restore", counted)
    async with hosted(topics) as (host, view):
        await send(host, BODIES[:4])
        await judged_as_in_replay(view, BODIES[:4])
        async with hosted(topics, "processor") as (joined, _):
            await send(host, BODIES[4:8])
            await judged_as_in_replay(view, BODIES[:8])
            await until(lambda: joined.load().keys["sessions"] + host.load().keys["sessions"] == 9)
            assert 0 < host.load().keys["sessions"] < 9
            await until(lambda: copies(host) == copies(joined))
            restored.clear()
        await send(host, BODIES[8:])
        await judged_as_in_replay(view, BODIES)
    assert not {key for key in restored if key.startswith(b"session-")}
    ids = [record.key for record in await read(topics, "control")]
    assert len(ids) == len(set(ids)) > 0


async def test_a_request_far_above_kafkas_record_size_is_taken(topics):
    body = workload.request_of((session, number) for session in range(1, 400, 3) for number in range(40))
    async with hosted(topics) as (host, view):
        await send(host, [body])
        await judged_as_in_replay(view, [body])
    assert sum(len(record.value) for record in await read(topics, "sessions")) > 2 << 20


async def test_two_control_processes_grant_a_write_once_and_share_cursors(topics):
    async with hosted(topics, "control") as (first, one), hosted(topics, "control") as (second, other):
        rulings = await asyncio.gather(*((first, second)[n % 2].decide(claim(n)) for n in range(20)))
        assert [ruling.action for ruling in rulings].count(None) == 1

        out = Outbox()
        out.issue(next(ruling.commands for ruling in rulings if ruling.commands))
        await first.publish(out)
        assert one.command_log.since(-1) == out.commands
        await until(lambda: other.command_log.cursor == one.command_log.cursor)
    async with hosted(topics, "control") as (late, _):
        assert (await late.decide(claim("late"))).rule == "risk.duplicate"


async def test_expired_commands_are_deleted_from_the_control_topic(topics, monkeypatch):
    monkeypatch.setattr(materializer, "SWEEP_EVERY", 0.1)
    async with hosted(topics, "control") as (host, _):
        await host.decide(claim(1))
        (command,) = (await host.decide(claim(2))).commands
        out = Outbox()
        for name, year in [("expired", 2001), ("in-force", 2201)]:
            out.commands += [
                msgspec.structs.replace(command, id=name, expires_at=command.expires_at.replace(year, 1, 1))
            ]
        await host.publish(out)
        while not (deleted := {record.key for record in await read(topics, "control") if record.value is None}):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    assert deleted == {b"expired"}


async def test_a_silent_run_passes_its_time_limit_only_while_collectors_listen(topics):
    policy = parse_policy("workflows: {'*': {budgets: {wall_clock: 1s}}}")
    async with hosted(topics, "processor control", policy) as (host, view):
        await send(host, [workload.request([1], 0)])
        overdue = (await until(lambda: view.history.summary("session-1"))).updated + 3  # the limit, grace and a tick
        number = 0
        while (other := view.history.summary("session-2")) is None or other.updated < overdue:
            await send(host, [workload.request([2], number := number + 1)])  # so the processor is at work past then
            await asyncio.sleep(0.25)
        assert view.history.commands("session-1") == []
        async with hosted(topics, "collector"):
            commands = await until(lambda: view.history.commands("session-1"))
    assert "wall_clock" in commands[0].rule


async def test_a_stalled_linker_partition_stops_no_other_sessions_timers(topics, monkeypatch):
    stalled, resume = TP(topics.connection.topic("linker"), partition_of("stalled", 3)), Consumer.resume_partitions
    monkeypatch.setattr(Consumer, "resume_partitions", lambda self, tps: resume(self, set(tps) - {stalled}))
    async with hosted(topics, policy=parse_policy("workflows: {'*': {budgets: {wall_clock: 1s}}}")) as (host, view):
        await write(topics, "linker", b"never read", partition=stalled.partition)
        sessions = [each for each in range(1, 30) if partition_of(f"{each + 1:032x}", 3) != stalled.partition]
        await send(host, [workload.request(sessions, turn) for turn in range(2)])  # every fifth goes by the linker
        assert any(each % 5 == 0 for each in sessions)
        await until(lambda: all(view.history.commands(workload.name(each)) for each in sessions))
        assert host.load().set_aside == 0


async def test_a_halt_that_only_history_records_does_not_wait_for_the_control_topic(topics):
    async with hosted(topics, "control") as (host, view):
        await host.decide(claim(1))
        (halt,) = (await host.decide(claim(2))).commands
        host._materializer.readers["control"].until = waited = mock.AsyncMock()
        (out := Outbox()).history.append(Issued(halt))
        await host.publish(out)
        assert view.history.command(halt.id)
        assert all(call.args[0]() for call in waited.call_args_list), "it waited for a command that never comes"


async def test_a_processor_that_gets_no_transaction_coordinator_names_the_brokers_setting(topics, monkeypatch, caplog):
    async def start(producer, start=Producer.start):
        await until(lambda: not producer._txn_manager.transactional_id or "transaction.state.log" in caplog.text)
        await start(producer)

    monkeypatch.setattr(Producer, "start", start)
    monkeypatch.setattr("tripcoil.streams.kafka.processor.HINT_AFTER", 0.1)
    async with hosted(topics, "processor"):
        assert "transaction.state.log.replication.factor" in caplog.text


async def test_no_reader_sees_what_was_not_committed(topics):
    async with hosted(topics, "control") as (host, _):
        await host.decide(claim(1))
        (command,) = (await host.decide(claim(2))).commands
    aborted, batch = workload.outbox(workload.request([1], 0)), ProduceBatch(await ensure_topics(topics.connection))
    kill = {"action": Action.STOP, "scope": Scope.SESSION, "rule": "override.kill"}
    aborted.issue([msgspec.structs.replace(command, **kill, expires_at=command.expires_at.replace(year=2201, day=1))])
    batch.add(aborted)
    async with Producer(topics.connection, transactional_id=topics.connection.group("aborts")) as producer:
        await producer.begin_transaction()
        await producer.write(batch.records(time.time()))
        await producer.abort_transaction()

    async with hosted(topics) as (host, view):
        await send(host, [workload.request([1], 1)])
        assert (await until(lambda: view.history.summary("session-1"))).counts.input_tokens == 101
        assert view.command_log.since(-1) == view.history.commands("s") == []
    assert HistoryReader(await read_history(topics.connection)).commands("s") == []
    with mock.patch.dict(os.environ, topics.env), tripcoil.Guard(topics.url) as guard:
        await until(lambda: guard.state == "connected")
        with guard.session("s"):
            assert guard.tool(lambda: "ran", name="pay")() == "ran"


async def test_poison_on_every_topic_is_set_aside_while_the_rest_flows(topics):
    async with hosted(topics, "control"):
        pass
    read_by_us = [topic for topic in TOPICS if topic not in (DEAD_LETTERS, SET_ASIDE)]
    for name in read_by_us:
        await write(topics, name, b"\xc1 not ours", key=b"session-1", partition=0)
    await write(topics, "sessions", None, key=b"empty", partition=1)
    await write(topics, "sessions", b"\x93\x00\x90\x90", partition=2, headers=[(FORMAT_HEADER, b"2")])

    async with hosted(topics) as (host, view):
        await send(host, BODIES)
        await judged_as_in_replay(view, BODIES)
        assert (await host.decide(claim(1))).action is None
        await until(lambda: host.load().set_aside == len(read_by_us) + 2)
        await asyncio.to_thread(eventually, lambda: len(topics.read(SET_ASIDE)) == len(read_by_us) + 2)
    aside = await read(topics, SET_ASIDE)
    assert {record.key.split()[0].decode() for record in aside} == set(map(topics.connection.topic, read_by_us))
    assert sum(record.value == b"\xc1 not ours" for record in aside) == len(read_by_us)
    assert sum(b"has format 2" in dict(record.headers)["reason"] for record in aside) == 1


@pytest.mark.parametrize(("name", "role"), [("sessions-changelog", "processor"), ("decisions", "control")])
async def test_state_from_a_newer_release_stops_the_process(topics, name, role):
    await ensure_topics(topics.connection)
    await write(topics, name, b"?", key=b"k", partition=0, headers=[(FORMAT_HEADER, b"3")])
    with pytest.raises(NewerFormat, match=f"{name} partition 0 offset 0 has format 3, and this tripcoil reads up to"):
        async with hosted(topics, role):
            pass


async def test_topics_made_beforehand_are_accepted_or_named_as_wrong(topics):
    await create(topics, "sessions", 2)
    with pytest.raises(KafkaSetupError, match="sessions has 2 partitions and needs 3"):
        await KafkaHost(topics.connection).start()
    del topics.env["TRIPCOIL_KAFKA_PARTITIONS"]
    assert (await ensure_topics(topics.connection))["fleet"] == 2

    other = kafka.namespace()
    await create(other, "decisions", 2)
    with pytest.raises(KafkaSetupError, match="decisions has 2 partitions and needs 1"):
        await KafkaHost(other.connection).start()


async def test_a_view_of_other_topics_is_refused(topics, tmp_path):
    async with hosted(topics, "control", folder=tmp_path):
        pass
    with pytest.raises(KafkaSetupError, match="mirrors other Kafka topics"):
        async with hosted(kafka.namespace(), "control", folder=tmp_path):
            pass


async def test_a_collectors_topic_is_an_input(topics):
    await create(topics, "otlp_spans", 2)
    long_over = {"timestamp_ms": int((time.time() - 86400) * 1000), "partition": 0}
    await write(topics, "otlp_spans", workload.request([100], 0), **long_over)
    await write(topics, "otlp_spans", b"a whole prompt, which is not OTLP", partition=1)
    for number, body in enumerate(BODIES):
        encoded = requests.as_json(requests.ExportTraceServiceRequest.FromString(body)) if number % 3 else body
        await write(topics, "otlp_spans", encoded, partition=number % 2)

    async def accept(batch):
        out = Outbox()
        out.send_steps(translate(batch, Policy(), time.time()))
        await (await started).publish(out)

    started = asyncio.Future()
    async with hosted(topics, otlp=(topics.connection.topic("otlp_spans"), accept)) as (host, view):
        started.set_result(host)
        await judged_as_in_replay(view, BODIES)
        await asyncio.to_thread(eventually, lambda: topics.read(SET_ASIDE))  # it is written after the steps
    (aside,) = await read(topics, SET_ASIDE)
    assert aside.key.endswith(b"otlp_spans partition 1 offset 0")
    assert aside.value == b""
