"""The embedded host under kills and a full disk. TRIPCOIL_TEST_KILLS sets the number of kills."""

import os
import random
import time

import pytest

from tests.kafka import workload
from tests.kafka.cluster import export
from tests.kafka.ordeal import WRITES, assert_undisturbed, decisions_survive, under_load
from tests.support.faults import full_disk
from tests.support.parts import eventually
from tests.support.servers import request, serving, tripcoil

KILLS = int(os.environ.get("TRIPCOIL_TEST_KILLS", "3"))


@pytest.mark.slow
@pytest.mark.timeout(120 + 20 * KILLS)
def test_kills_under_load_change_no_verdict(tmp_path):
    chance = random.Random(KILLS)
    with serving(tmp_path, policy=WRITES) as server, decisions_survive(server):
        with under_load(server) as load:
            for _ in range(KILLS):
                load.advance(chance.randint(5, 20))
                time.sleep(chance.random() / 10)
                server.kill()
                server.start()
            load.advance(5)
        assert_undisturbed(load, server)


def test_a_full_disk_refuses_requests_and_loses_nothing_that_was_acknowledged(tmp_path):
    with serving(tmp_path, policy=WRITES) as server:
        with under_load(server) as load:
            load.advance(10)
            with full_disk(server.process):
                assert export(server, workload.request([9000], 0)) == 503
                assert request(f"{server.control}/v1/check", {"session": "s", "tool": "refund"})[0] == 503
                assert not server.ready()
                assert server.as_agent("/v1/commands")["commands"]
            load.advance(6)
        assert_undisturbed(load, server)
        assert server.session(workload.name(9000)) is None
        eventually(server.ready)

        second = tripcoil("serve", "--data-dir", server.data_dir, timeout=60)
        assert (second.returncode, "another tripcoil is using" in second.stderr) == (2, True)
