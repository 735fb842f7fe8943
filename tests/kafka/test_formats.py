"""Records as the first release wrote them, which every later one must open.

`python -m tests.kafka.test_formats` writes the samples of a new format. Never rewrite those of a released one.
"""

from pathlib import Path

import msgspec

from tests.kafka import workload
from tests.kafka.test_shard import records
from tripcoil.detectors.decisions import Claim, Decision
from tripcoil.detectors.policy import Rulebook
from tripcoil.kafka_connection import FORMAT
from tripcoil.streams.kafka.formats import Message
from tripcoil.streams.kafka.mirror import decode_history
from tripcoil.streams.kafka.parcel import Parcel
from tripcoil.streams.kafka.shard import Shard
from tripcoil.streams.kafka.topics import CONTROL, DEAD_LETTERS, DECISIONS, HISTORY, changelog_of
from tripcoil.streams.stage import Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store.archive import Archive, decode_command
from tripcoil.streams.store.database import open_database

SAMPLES = Path(__file__).with_name("samples")
NOW = 1_800_000_000.0


def sample(topic):
    messages = msgspec.json.decode((SAMPLES / "format-1.json").read_bytes(), type=list[Message])
    return records(message for message in messages if message.topic == topic)


def test_inputs_and_changelogs_are_read():
    for stage in stages(Rulebook(), None):
        fresh, restored = Shard(stage, 0), Shard(stage, 0)
        assert fresh.apply(sample(stage.name), NOW, Outbox()) == []
        assert restored.restore(sample(changelog_of(stage.name))) == []
        fresh.snapshot()
        assert restored.offset == fresh.offset > 0
        assert restored.stored.keys() == fresh.stored.keys() != set()


def test_history_commands_and_decisions_are_read():
    archive = Archive(open_database(None))
    for record in sample(HISTORY):
        archive.add(decode_history(record.value).items)
    assert archive.summary("session-0").counts.tool_calls == 6
    assert len(list(archive.steps("session-0"))) == 12
    assert [decode_command(record.value) for record in sample(CONTROL)] == archive.commands("session-0")
    assert [msgspec.json.decode(record.value)["command"]["action"] for record in sample(DEAD_LETTERS)] == ["stop"]
    assert [msgspec.json.decode(record.value, type=Decision).tool for record in sample(DECISIONS)] == ["pay"]


def write_samples():
    def sent(out):
        parcel = Parcel(1)
        parcel.add(out)
        return parcel.messages(NOW)

    out = Outbox()
    for turn in range(6):
        out.send_steps(workload.steps(workload.request([0], turn), NOW))
    claim = Claim(id="k.1", at=NOW, key="k", session="session-0", tool="pay", call="c", risk=3)
    log = [Message(DECISIONS, msgspec.json.encode(claim), b"0123"), *sent(out)]
    for stage in stages(Rulebook(), None):
        shard, out = Shard(stage, 0), Outbox()
        shard.apply(records(message for message in log if message.topic == stage.name), NOW, out)
        states, checkpoint = shard.snapshot()
        log += [*sent(out), *states, checkpoint]
    SAMPLES.mkdir(exist_ok=True)
    (SAMPLES / f"format-{FORMAT}.json").write_bytes(b"[\n" + b",\n".join(map(msgspec.json.encode, log)) + b"\n]\n")


if __name__ == "__main__":
    write_samples()
