"""Takes requests' outboxes to Kafka. Those that arrive during one write share the next."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from tripcoil.collector.errors import Overloaded, Unavailable
from tripcoil.streams.kafka.formats import OutgoingRecord
from tripcoil.streams.kafka.produce_batch import ProduceBatch
from tripcoil.streams.kafka.topics import STAGES
from tripcoil.streams.kafka.writer import Writer

PATIENCE = 1.7  # leaves time to answer within 2 s
WATERMARK_EVERY = 1.0
MAX_WAITING_BYTES = 32 << 20

Offsets = dict[str, int]  # the last one written, by topic
NoteWritten = Callable[[Sequence[OutgoingRecord], Sequence[int]], None]


class Publisher:
    def __init__(self, writer: Writer, partitions: int, note_written: NoteWritten = lambda *_: None) -> None:
        self._writer = writer
        self._partitions = partitions
        self._note_written = note_written
        self._batch = ProduceBatch(partitions)
        self._written: asyncio.Future[Offsets] | None = None  # of the batch, once somebody waits for it
        self._wanted = asyncio.Event()
        self._writing_since: float | None = None

    @property
    def stuck(self) -> bool:
        return self._writing_since is not None and time.monotonic() - self._writing_since > PATIENCE

    def batch(self) -> ProduceBatch:
        """The batch that goes next. Fill it, then await `written` at once."""
        if self.stuck:
            raise Unavailable("Kafka is not answering")
        if self._batch.size > MAX_WAITING_BYTES:
            raise Overloaded("more is arriving than Kafka takes")
        return self._batch

    async def written(self) -> Offsets:
        """A caller who gives up does not call the batch back, so the order of arrival holds."""
        if self._written is None:
            self._written = asyncio.get_running_loop().create_future()
            self._wanted.set()
        return await asyncio.shield(self._written)

    def send_soon(self, message: OutgoingRecord) -> None:
        """For what is rare and small: it goes whenever Kafka next answers."""
        self._batch.add_message(message)
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            batch, self._batch = self._batch, ProduceBatch(self._partitions)
            written, self._written = self._written, None
            messages = batch.messages(time.time())
            self._writing_since = time.monotonic()
            offsets = await self._writer.write(messages)
            self._writing_since = None
            self._note_written(messages, offsets)
            if written:
                written.set_result({message.topic: offset for message, offset in zip(messages, offsets, strict=True)})

    async def keep_sending_watermarks(self) -> None:
        """Watermarks are the processors' clock. Without them no timer fires, and a long break is known as an outage."""
        while True:
            with contextlib.suppress(Unavailable):
                batch = self.batch()
                for stage in STAGES:
                    batch.add_watermark(stage, time.time(), [])
                await self.written()
            await asyncio.sleep(WATERMARK_EVERY)
