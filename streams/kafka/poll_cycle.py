"""One pass of a processor over its partitions: what each judges of a fetch and of its queue, and what that gives."""

import time
from collections.abc import Sequence

from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.faust_worker import FETCH_BYTES, Fetched
from tripcoil.streams.kafka.formats import OutgoingRecord
from tripcoil.streams.kafka.produce_batch import ProduceBatch
from tripcoil.streams.kafka.task import PartitionTask
from tripcoil.streams.stage import LINKER, SESSIONS, Outbox

QUEUE_AFTER = 1.0  # seconds behind, from which keys take turns
QUEUED_STEPS = 512  # judged in a round, from all queues together
QUEUED_STEPS_WHILE_READING = 128  # since quiet sessions may be waiting in what is still unread


class PollCycle:
    def __init__(self, tasks: Sequence[PartitionTask], partitions: int) -> None:
        self.outboxes: list[Outbox] = []  # those that observers care for
        self._tasks = tasks
        self._partitions = partitions
        self._batch = ProduceBatch(partitions)
        self._clock = 0.0
        self._linked: dict[int, float] = {}  # the time up to which each linker partition has passed all on

    def work(self, task: PartitionTask, fetched: Fetched | None) -> None:
        out = Outbox()
        rejects = _read(task, fetched, out) if fetched else []
        if task.queue.steps:
            rejects += task.apply_queued(self._share(), out)
        for reject in rejects:
            self._batch.add_message(reject)
        for _, _, step in out.forwards if task.stage.name == LINKER else ():
            step.linked = True
        self._run_timers(task, out)
        self._batch.add(out)
        if out.history:
            self.outboxes.append(out)
        self._clock = max(self._clock, task.clock.latest)

    def finish(self) -> list[OutgoingRecord]:
        if self._linked:
            self._batch.add_watermark(SESSIONS, min(self._linked.values()), list(self._linked))
        return self._batch.messages(self._clock)

    def _share(self) -> int:
        behind = [task for task in self._tasks if task.queue.steps]
        reading = any(task.read < task.end and not task.full for task in behind)
        return (QUEUED_STEPS_WHILE_READING if reading else QUEUED_STEPS) // len(behind) + 1

    def _run_timers(self, task: PartitionTask, out: Outbox) -> None:
        """No session counts as silent while its steps could be unread, or with the linker."""
        linkers = self._partitions if task.stage.name == SESSIONS else 0
        if task.read >= task.end and (now := task.clock.new_second(linkers)):
            task.wake(now, out)
            if task.stage.name == LINKER and (passed_on := task.applied_until(now)):
                self._linked[task.partition] = passed_on


def _read(task: PartitionTask, fetched: Fetched, out: Outbox) -> list[OutgoingRecord]:
    """Judges the records at once, unless they are late or many. Returns what must be set aside."""
    records, task.end = fetched
    now, last = time.time(), records[-1]
    if task.end < task.read:
        raise KafkaSetupError(
            f"{last.topic} partition {last.partition} ends at offset {task.end}, before its checkpoint at "
            f"{task.read}: if the topic was deleted or cut, delete its changelog too"
        )
    task.backlog.left_unread(unread := task.end - last.offset - 1)
    late = unread and now - last.timestamp / 1000 > QUEUE_AFTER
    many = sum(record.serialized_value_size for record in records) > FETCH_BYTES  # once they are decompressed
    return task.enqueue(records, now) if task.queue.steps or late or many else task.apply(records, now, out)
