"""What a collector makes of the processors' offsets."""

from aiokafka import TopicPartition

from tests.kafka.test_task import ONE_EACH
from tripcoil.collector.admission import Pressure
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.lag import ConsumerLag


def pressures(judged_each_second, stage="sessions", sent_each_second=1000):
    """A record is a step."""
    lag, done = ConsumerLag(KafkaConnection(servers=(), topic_prefix="", max_backlog=1000), ONE_EACH), 0
    for second, judged in enumerate(judged_each_second):
        lag.sent += sent_each_second
        done = min(done + judged, lag.sent)
        lag.update(second, {TopicPartition(stage, 0): lag.sent}, {TopicPartition(stage, 0): done})
        yield lag.pressure


def test_a_processor_that_falls_behind_puts_pressure_on_until_it_has_caught_up():
    seen = list(pressures([1000] * 10 + [500] * 20 + [5000] * 5))
    assert (set(seen[:12]), set(seen[20:30]), seen[-1]) == ({Pressure.NONE}, {Pressure.BEHIND}, Pressure.NONE)


def test_a_few_late_steps_or_a_late_fleet_stage_limit_nobody():
    assert set(pressures([5] * 60, sent_each_second=10)) == {Pressure.NONE}
    assert set(pressures([500] * 60, stage="fleet")) == {Pressure.NONE}


def test_the_backlog_from_a_restart_limits_nobody_while_it_shrinks():
    assert set(list(pressures([0] * 60 + [1500] * 150))[7:]) == {Pressure.NONE}
    assert list(pressures([0] * 60 + [500] * 30))[-1] == Pressure.BEHIND


def test_what_nobody_reads_is_bounded():
    seen = list(pressures([0] * 210 + [50_000] * 2))
    assert (seen[190], seen[209], seen[-1]) == (Pressure.NONE, Pressure.FULL, Pressure.NONE)


def test_each_linker_partition_is_known_to_have_passed_on_what_it_had_when_last_seen_caught_up():
    lag = ConsumerLag(KafkaConnection(servers=(), topic_prefix=""), ONE_EACH | {"linker": 2})
    working, stalled = TopicPartition("linker", 0), TopicPartition("linker", 1)
    for second in range(1, 10):
        lag.update(second, {working: second, stalled: second}, {working: second - 1, stalled: min(second, 3)})
    assert lag.linked.until == {0: 8, 1: 3}
