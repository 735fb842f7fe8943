import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.otlp.requests import as_protobuf, span, traces
from tests.streams.test_integrity import zero_page
from tests.support.parts import eventually
from tests.support.senders import GRPC_RETRY, HTTP_RETRY, senders
from tests.support.servers import HOSTS, request, serving
from tests.support.traffic import Run

TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}


def spans():
    (run := Run()).tool("search")
    return run.take()


async def refuses_everything(server):
    eventually(lambda: not server.ready())
    assert request(f"{server.otlp_http}/v1/traces", spans())[0] == 503
    async with senders(server) as send:
        assert await send.to_control("/v1/check", {"session": "s", "tool": "t"}) == HTTP_RETRY
        assert await send.to_control("/v1/sessions") == HTTP_RETRY
        assert await send.by_grpc(as_protobuf(traces(span(attributes=TOOL)))) == GRPC_RETRY
    assert server.stop() == 0
    assert server.log.count("restore the data folder") == 1 and "Traceback" not in server.log


async def test_a_folder_that_is_deleted_under_the_server(tmp_path):
    with serving(tmp_path) as server:
        server.export(spans())
        shutil.rmtree(server.data_dir)
        assert request(f"{server.otlp_http}/v1/traces", spans())[0] == 503
        await refuses_everything(server)


@pytest.mark.slow
@pytest.mark.parametrize("table", ["marks", "labels"])
async def test_a_zeroed_page(tmp_path, table):
    with serving(tmp_path) as server:
        server.export(spans())
        server.stop()
        with closing(sqlite3.connect(path := server.data_dir / "tripcoil.db")) as database:
            (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
        if table == "marks":
            zero_page(path, page)
            server.start(wait=False)
            eventually(lambda: server.log.count("is running") == 2)
        else:  # which no request reads
            server.start()
            zero_page(path, page)
        await refuses_everything(server)


@pytest.mark.slow
@pytest.mark.parametrize("host", HOSTS)
def test_only_the_owner_can_read_the_files(tmp_path, host):
    (tmp_path / "data").mkdir(mode=0o755)
    with serving(tmp_path, host=host, env={"TRIPCOIL_OPERATOR_TOKEN": ""}) as server:
        files = [each for each in server.data_dir.rglob("*") if each.is_file()]
        assert len(files) == 5 and {each.stat().st_mode & 0o777 for each in files} == {0o600}
        server.kill()
        for each in files:
            each.chmod(0o644)
        server.start()
        assert {each.stat().st_mode & 0o777 for each in files} == {0o600}
