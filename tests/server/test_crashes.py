"""The embedded host under kills and a full disk. TRIPCOIL_TEST_KILLS sets the number of kills."""

import os
import random
import resource
import time

import pytest

from tests.kafka import workload
from tests.kafka.cluster import assert_undisturbed, export, under_load
from tests.server.agent import Agent
from tests.support.parts import eventually
from tests.support.servers import request, serving, tripcoil

KILLS = int(os.environ.get("TRIPCOIL_TEST_KILLS", "3"))
POLICY = """
loops: {embeddings: null}
workflows: {"*": {tools: {refund: {risk: R3}, mail: {approval: required}}}}
"""


@pytest.mark.slow
@pytest.mark.timeout(120 + 20 * KILLS)
def test_kills_under_load_change_no_verdict(tmp_path):
    chance = random.Random(KILLS)
    with serving(tmp_path, policy=POLICY) as server:
        writer, cursor = Agent(server), server.as_agent("/v1/commands")["cursor"]
        server.override("kill", session="killed")
        assert [writer.check(tool, {})["action"] for tool in ("refund", "mail")] == ["allow", "pause"]
        server.override("approve", approval=server.as_operator("/v1/approvals")["approvals"][0]["id"])
        with under_load(server) as load:
            for _ in range(KILLS):
                load.advance(chance.randint(5, 20))
                time.sleep(chance.random() / 10)
                server.kill()
                server.start()
            load.advance(5)
        assert_undisturbed(load, server)
        assert Agent(server, session="killed").check()["action"] == "stop"
        assert [writer.check(tool, {})["action"] for tool in ("refund", "mail")] == ["block", "allow"]
        page = server.as_agent(f"/v1/commands?after={cursor}")
        assert (page["reset"], page["commands"][0]["session"]) == (False, "killed")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's file size")
def test_a_full_disk_refuses_requests_and_loses_nothing_that_was_acknowledged(tmp_path):
    with serving(tmp_path, policy=POLICY) as server:
        with under_load(server) as load:
            load.advance(4)
            before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, before[1]))
            assert export(server, workload.request([9000], 0)) == 503
            assert request(f"{server.control}/v1/check", {"session": "s", "tool": "refund"})[0] == 503
            assert request(f"{server.control}/readyz")[0] == 503
            assert server.as_agent("/v1/commands")["commands"]
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)
            load.advance(6)
        assert_undisturbed(load, server)
        assert server.session(workload.name(9000)) is None
        eventually(server.ready)

        second = tripcoil("serve", "--data-dir", server.data_dir, timeout=60)
        assert (second.returncode, "another tripcoil is using" in second.stderr) == (2, True)
