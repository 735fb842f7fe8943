import asyncio
import contextlib

import pytest

from tests.support import kafka
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.kafka.host import KafkaHost
from tripcoil.streams.stages import stages
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View


@pytest.fixture
def topics():
    return kafka.namespace()


@pytest.fixture
def fake_aws(monkeypatch):
    """Static credentials, so that nothing looks for real ones."""
    settings = {"ACCESS_KEY_ID": "TESTKEY", "SECRET_ACCESS_KEY": "not a secret", "EC2_METADATA_DISABLED": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)


@pytest.fixture(scope="module", autouse=True)
def patient():
    """Hosts in this process wait for a broker that a busy machine has made slow. Servers do not."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("host", "writer"):
            patch.setattr(f"tripcoil.streams.kafka.{module}.PATIENCE", 60)
        yield


async def until(check, timeout=60):
    async with asyncio.timeout(timeout):
        while not (value := check()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return value


@contextlib.asynccontextmanager
async def hosted(topics, roles="collector processor control", policy=None, folder=None, otlp=None):
    """A host in this process, and its view."""
    view = View(open_database(folder)) if "control" in roles else None
    judging = stages(CompiledPolicy(policy), None) if "processor" in roles else ()
    host = KafkaHost(topics.connection, stages=judging, view=view, collects="collector" in roles)
    if otlp:
        host.otlp_topics.update([otlp])
    await host.start()
    try:
        failure = asyncio.create_task(host.failure())
        await until(lambda: host.ready() or (failure.done() and failure.result()))
        failure.cancel()
        yield host, view
    finally:
        await host.stop()
