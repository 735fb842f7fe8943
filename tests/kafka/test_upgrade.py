"""From the last release's processes and topics to these, and on to more partitions."""

import io
import subprocess
import tarfile

import pytest

from tests.kafka import workload
from tests.kafka.cluster import Cluster
from tests.kafka.ordeal import TURNS, WRITES, assert_undisturbed, decisions_survive, under_load
from tests.support import kafka
from tests.support.parts import ROOT
from tests.support.servers import tripcoil

pytestmark = pytest.mark.slow

RELEASE = "504977b"


@pytest.fixture
def released(tmp_path):
    """The environment in which a process runs that release."""
    folders = "tripcoil", "collector", "detectors", "streams"
    archive = subprocess.run(["git", "archive", RELEASE, *folders], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in this clone")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "released", filter="data")
    return {"PYTHONPATH": str(tmp_path / "released"), "PYTHONSAFEPATH": "1"}


def upgrade(server):
    assert server.stop() == 0
    del server.env["PYTHONPATH"]
    server.start()


@pytest.mark.timeout(600)
def test_an_upgrade_under_load_and_a_move_to_more_partitions_change_no_verdict(tmp_path, released):
    topics = kafka.namespace(partitions=2)
    with Cluster(tmp_path, topics) as cluster:
        roles = [cluster.add(role, policy=WRITES, env=released) for role in ("control", "processor", "collector")]
        control, old_processor, collector = roles
        cluster.wait_until_ready()
        del topics.env["TRIPCOIL_KAFKA_PARTITIONS"], control.env["TRIPCOIL_KAFKA_PARTITIONS"]
        del collector.env["TRIPCOIL_KAFKA_PARTITIONS"]

        def override(kind, **targets):  # that release has no `force`
            return control.as_operator(
                "/v1/overrides", {"kind": kind, "reason": "a test", "ttl_seconds": 600} | targets
            )

        control.override = override

        def repartition(count):
            done = tripcoil("repartition", count, "--kafka", topics.address, env=topics.env)
            return done.returncode, done.stderr

        with decisions_survive(control), under_load(collector) as load:
            load.advance(20)
            upgrade(control)
            first = len(load.acknowledged)
            assert old_processor.stop() == 0
            assert any("as-of" in dict(record.headers) for record in topics.read("sessions-changelog"))
            processor = cluster.add("processor", policy=WRITES)
            processor.wait_until_ready()
            upgrade(collector)
            # Loop evidence is not carried over from that release, so only totals hold for sessions that span this.
            spanning = range(3 * (first - TURNS - 2), 3 * len(load.acknowledged) + 3)
            load.across_outage |= set(map(workload.name, spanning))
            load.advance(10)

            assert repartition(4)[0] == 2
            assert [collector.stop(), control.stop()] == [0, 0]
            topics.wait_until_judged()
            assert processor.stop() == 0
            assert repartition(4) == repartition(4) == (0, "")
            for server in (processor, control, collector):
                server.start(wait=False)
            load.advance(15)
            control.wait_until_ready()
        assert_undisturbed(load, control)
        for name in ("sessions", "history"):
            assert {record.partition for record in topics.read(name)} == {0, 1, 2, 3}
