"""Moves a stopped deployment to more partitions. If it is cut short, it can be run again."""

from contextlib import aclosing
from itertools import islice

from aiokafka.admin import NewPartitions
from msgspec.structs import replace

from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import administering, connect, read_to_end
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.formats import partition_of
from tripcoil.streams.kafka.lag import ConsumerLag
from tripcoil.streams.kafka.store import Row, Store
from tripcoil.streams.kafka.topics import CHANGELOGS, KEYED, partition_counts
from tripcoil.streams.kafka.writer import Producer
from tripcoil.streams.stages import stages


async def repartition(connection: KafkaConnection, count: int) -> None:
    """The changelogs grow first and the inputs last, since no process starts while their counts differ."""
    found, group = await connect(connection, lambda: partition_counts(connection), 0), connection.group("processors")
    if any(count % found.get(name, count + 1) for name in KEYED):
        raise KafkaSetupError(f"the topics must exist, and {count} must be a multiple of their number of partitions")
    if await unjudged(connection):
        raise KafkaSetupError("records are waiting: stop the collectors and control, and let the processors finish")
    async with administering(connection) as admin:
        if (await admin.describe_consumer_groups([group]))[0].to_object()["groups"][0]["members"]:
            raise KafkaSetupError("stop the processors first")
        for name in (*CHANGELOGS.values(), *(name for name in KEYED if name not in CHANGELOGS.values())):
            if found[name] < count:
                await admin.create_partitions({connection.topic(name): NewPartitions(count)})
            for stage in (stage for stage in stages(CompiledPolicy(), None) if CHANGELOGS[stage.name] == name):
                for partition in range(found[stage.name]):
                    await _split(connection, Store(stage, partition), range(partition, count, found[stage.name]), count)


async def unjudged(connection: KafkaConnection) -> bool:
    async with aclosing(ConsumerLag(connection, await partition_counts(connection)).offsets()) as offsets:
        ends, committed = await anext(offsets)
    return any(end > committed.get(tp, 0) for tp, end in ends.items())


async def _split(connection: KafkaConnection, store: Store, targets: range, count: int) -> None:
    """Each state is written to its new partition before it is deleted from its old one."""
    async for record in read_to_end(connection, CHANGELOGS[store.stage.name], store.partition):
        store.restore([record], record.offset)
    async with Producer(connection) as producer:
        for target in targets[1:]:
            keys = (key for key, _ in store.states() if partition_of(key, count) == target)
            while True:
                rows = {key: replace(store.row(key), as_of=0, linker=None) for key in islice(keys, 1000)}
                await producer.write(store.to_records(rows, replace(store.checkpoint, offset=0), target))
                await producer.write(store.to_records(dict.fromkeys(rows, Row()), store.checkpoint, store.partition))
                if not rows:
                    break
