"""Real processes that die, freeze, join and leave. TRIPCOIL_TEST_KILLS sets the number of kills."""

import itertools
import os
import random
import time

import pytest

from tests.kafka.cluster import Cluster, deliver
from tests.kafka.ordeal import WRITES, assert_undisturbed, decisions_survive, under_load
from tests.support import flood
from tests.support.faults import frozen
from tests.support.parts import eventually
from tripcoil.streams.kafka.clients import SESSION_TIMEOUT

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("TRIPCOIL_TEST_KILLS", "4"))
FAILOVER_WITHIN = 15.0


@pytest.mark.timeout(120 + 45 * KILLS)
def test_kills_under_load_change_no_verdict(tmp_path, topics):
    topics.env["TRIPCOIL_KAFKA_TOPIC_CONFIG"] = "segment.ms=2000"  # so that recovery meets compacted changelogs
    chance = random.Random(KILLS)
    with Cluster(tmp_path, topics) as cluster:
        collectors = cluster.add("collector"), cluster.add("collector")
        processor, control = cluster.add("processor"), cluster.add("control", policy=WRITES)
        cluster.wait_until_ready()
        victims = itertools.cycle([processor, topics.broker, collectors[0], control])
        with decisions_survive(control):
            with under_load(*collectors) as load:
                for victim in itertools.islice(victims, KILLS):
                    load.advance(chance.randint(30, 70) if victim is processor else chance.randint(5, 20))
                    time.sleep(chance.random() / 10)
                    victim.kill()
                    victim.start()
                    cluster.wait_until_ready()
                load.advance(5)
            assert_undisturbed(load, control)


def seconds_to_fail_over(victim, collector, control, sessions):
    """Until loops that begin as it dies are halted. So many sessions fall on every partition."""
    victim.kill()
    began = time.monotonic()
    deliver(collector, b"".join(flood.turn(each, stuck=True) for each in sessions for _ in range(3)))
    names = set(map(flood.name, sessions))
    eventually(lambda: names <= {each["session"] for each in control.as_agent("/v1/commands")["commands"]}, timeout=120)
    return time.monotonic() - began


def test_processors_that_join_leave_freeze_and_die_judge_as_one_and_fail_over_in_time(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        collectors = cluster.add("collector"), cluster.add("collector")
        first, control = cluster.add("processor"), cluster.add("control")
        cluster.wait_until_ready()
        with under_load(*collectors) as load:
            load.advance(10)
            second, third = cluster.add("processor"), cluster.add("processor")
            cluster.wait_until_ready()
            load.advance(15)

            with frozen(second.process):  # it wakes up believing that it still owns its partitions
                time.sleep(SESSION_TIMEOUT + 4)
            load.advance(30)

            assert first.stop() == 0
            load.advance(15)
            second.wait_until_ready()
            third.wait_until_ready()
            assert seconds_to_fail_over(third, collectors[0], control, range(20)) < FAILOVER_WITHIN
        assert_undisturbed(load, control)


def test_a_slow_broker_loses_nothing(tmp_path, topics):
    with Cluster(tmp_path, topics) as cluster:
        server = cluster.add("all")
        cluster.wait_until_ready()
        with under_load(server) as load:
            for stall, dies in [(0.3, False), (2.5, False), (0.3, False), (1.0, True), (2.5, False)]:
                load.advance(5)
                with frozen(topics.broker.process):
                    time.sleep(stall)
                    if dies:
                        server.kill()
                        server.start(wait=False)
        assert_undisturbed(load, server)
