"""Writes the samples of the current format: `python -m tests.formats.write_samples`.

The folder is named after the data folder's format. Never rewrite the samples of a format that has been released.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path
from unittest import mock

import msgspec

from tests.kafka import workload
from tests.kafka.test_task import ONE_EACH, Partition
from tests.support.servers import request
from tripcoil.cli.server import Server, Settings
from tripcoil.control.access import TOKENS_FILE, ApiToken, TokenFile, digest
from tripcoil.detectors.decisions import Claim, Override, Probe, Settle
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.kafka import snapshots
from tripcoil.streams.kafka.formats import OutgoingRecord, ProduceBatch
from tripcoil.streams.kafka.snapshots import SNAPSHOT_KEY
from tripcoil.streams.kafka.topics import DECISIONS
from tripcoil.streams.stage import Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store.database import FILE_NAME, FORMAT

SAMPLES = Path(__file__).with_name("samples")
NOW = 1_800_000_000.0
STOPPED, NEARLY_STUCK, LINKED = 3, 6, 5  # sessions of the workload
REFUND, MAIL = ({"session": "writer", "tool": tool, "arguments": {"to": 7}} for tool in ("refund", "mail"))
CHARGE = {"session": "payer", "tenant": "acme", "tool": "charge", "error": "503", "usage": {"cost_usd": 2}}


def turns_of(session, turns):
    with mock.patch.object(workload, "BEGAN", int(NOW) - 2):
        return workload.request_of((session, turn) for turn in turns)


class Client:
    def __init__(self, server):
        self.server = server

    async def ask(self, path, body=None, token="admin"):
        status, answer = await asyncio.to_thread(request, self.server.url(self.server.control) + path, body, token)
        assert status == 200, answer
        return answer

    async def export(self, session, turns):
        body = turns_of(session, turns)
        url, headers = f"{self.server.url(self.server.otlp.http)}/v1/traces", {"Content-Type": "application/protobuf"}
        assert (await asyncio.to_thread(request, url, body, "admin", headers))[0] == 200


@asynccontextmanager
async def serving_at(now, folder, policy):
    """A server in this process, whose clock stands still, so that nothing in a sample has expired."""
    anywhere = ("127.0.0.1", 0)
    with mock.patch("time.time", return_value=now):
        server = Server(Settings(data_dir=folder, otlp_grpc=None, otlp_http=anywhere, control=anywhere, policy=policy))
        async with server.running():
            yield Client(server)


async def fill(folder, policy):
    grants = [ApiToken("ana", "admin", digest("admin")), ApiToken("acme", "agent", digest("acme"), tenants=["acme"])]
    TokenFile(tokens=[*grants, ApiToken("old", "agent", digest("old"), revoked=True)]).write(folder / TOKENS_FILE)
    async with serving_at(NOW, folder, policy) as client:
        for session, turns in [(STOPPED, 6), (NEARLY_STUCK, 2), (LINKED, 2)]:
            await client.export(session, range(turns))
        await client.ask("/v1/check", {"session": workload.name(STOPPED), "obey": True})
        await client.ask("/v1/labels", {"session": workload.name(STOPPED), "label": "stuck"})
        await client.ask("/v1/report", REFUND | {"claim": (await client.ask("/v1/check", REFUND))["claim"]})
        await client.ask("/v1/check", MAIL)
        for call_id in "ab":
            await client.ask("/v1/report", CHARGE | {"call_id": call_id})
        await client.ask("/v1/overrides", {"kind": "kill", "force": True, "session": "killed", "reason": "a sample"})


def topics():
    """Every record that one stuck session and a few decisions put on tripcoil's topics."""

    def sent(out):
        batch = ProduceBatch(ONE_EACH)
        batch.add(out)
        return batch.records(NOW)

    decisions = [
        Claim(id="k.1", at=NOW, key="k", session="writer", tool="pay", call="c", risk=3, window=60),
        Settle(id="1", at=NOW, claim="k.1", outcome="committed"),
        Probe(id="2", at=NOW, command="pause", lease=10),
        Override(id="3", at=NOW, author="ana", kind="kill", session="killed", reason="a sample", ttl_seconds=60),
    ]
    out = Outbox()
    out.send_steps(workload.steps(turns_of(STOPPED, range(6)), NOW))
    log = [*(OutgoingRecord(DECISIONS, msgspec.json.encode(each), b"0123") for each in decisions), *sent(out)]
    for stage in stages(CompiledPolicy(), None):
        partition = Partition(log, stage)
        partition.feed(*partition.on(stage.name)).commit()
    return log


def snapshot(database):
    """The records that stand for a decisions topic that was cut at offset 0."""
    parts = [
        OutgoingRecord(DECISIONS, msgspec.msgpack.encode(part), SNAPSHOT_KEY) for part in snapshots._parts(database, 0)
    ]
    return msgspec.json.Encoder().encode_lines(parts)


def main():
    samples = SAMPLES / str(FORMAT)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        asyncio.run(fill(folder, samples / "policy.yaml"))
        with closing(sqlite3.connect(folder / FILE_NAME)) as database:
            (samples / "snapshot.jsonl").write_bytes(snapshot(database))
            lines = [*database.iterdump(), f"PRAGMA user_version = {FORMAT};"]
        (samples / "tripcoil.sql").write_text("\n".join(lines) + "\n")
        (samples / TOKENS_FILE).write_text((folder / TOKENS_FILE).read_text() + "\n")
    (samples / "topics.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(topics()))


if __name__ == "__main__":
    main()
