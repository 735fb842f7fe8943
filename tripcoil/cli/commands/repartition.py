"""`tripcoil repartition`"""

import asyncio
from importlib.util import find_spec
from typing import Annotated

import typer

from tripcoil.cli.terminal import fail, failing_on
from tripcoil.kafka_connection import KafkaConnection, KafkaSettingsError
from tripcoil.streams.kafka.errors import KafkaSetupError


def command(
    partitions: Annotated[int, typer.Argument(min=1, max=999, help="A multiple of the present number.")],
    kafka: Annotated[str, typer.Option(metavar="HOST:PORT", help="The brokers.")],
) -> None:
    """Move a Kafka deployment to more partitions, with every session's state.

    First stop the collectors and the control processes. Stop the processors once they have caught up.
    """
    if not find_spec("aiokafka"):
        fail("--kafka needs the extra `kafka`: install tripcoil[kafka]")
    from aiokafka.errors import KafkaError

    from tripcoil.streams.kafka.repartition import repartition

    with failing_on(KafkaSettingsError, KafkaSetupError, KafkaError):
        asyncio.run(repartition(KafkaConnection.from_url(kafka), partitions))
    print(f"The topics have {partitions} partitions. If TRIPCOIL_KAFKA_PARTITIONS is set, change it before you start.")
