import asyncio

import pytest

from tripcoil.collector.errors import Overloaded, Unavailable
from tripcoil.streams.kafka import publisher as publishing
from tripcoil.streams.kafka.formats import MAX_VALUE, OutgoingRecord


class HeldWriter:
    def __init__(self):
        self.writes = asyncio.Queue()
        self.answers = asyncio.Event()

    async def write(self, messages):
        self.writes.put_nowait(messages)
        await self.answers.wait()
        return list(range(len(messages)))


@pytest.fixture
async def held():
    """A publisher whose first write has not been answered."""
    writer = HeldWriter()
    publisher = publishing.Publisher(writer, 1)
    running = asyncio.create_task(publisher.run())
    publisher.send_soon(OutgoingRecord("control", b"first"))
    await writer.writes.get()
    yield publisher, writer
    running.cancel()


async def test_requests_that_wait_share_one_write_and_keep_their_order(held, monkeypatch):
    monkeypatch.setattr(publishing, "PATIENCE", 1e9)
    publisher, writer = held

    async def send(value):
        publisher.batch().add_message(OutgoingRecord("control", value))
        await publisher.written()

    impatient, patient = asyncio.create_task(send(b"a")), asyncio.create_task(send(b"b"))
    await asyncio.sleep(0)
    impatient.cancel()
    assert not patient.done()
    writer.answers.set()
    await patient
    assert [message.value for message in writer.writes.get_nowait()] == [b"a", b"b"]


async def test_what_waits_is_bounded_in_size_and_in_time(held, monkeypatch):
    publisher, _ = held
    monkeypatch.setattr(publishing, "PATIENCE", 1e9)
    for _ in range(publishing.MAX_WAITING_BYTES // MAX_VALUE + 1):
        publisher.batch().add_message(OutgoingRecord("control", bytes(MAX_VALUE)))
    with pytest.raises(Overloaded):
        publisher.batch()
    monkeypatch.setattr(publishing, "PATIENCE", -1)
    with pytest.raises(Unavailable, match="not answering"):
        publisher.batch()
