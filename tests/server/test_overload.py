"""More than the server can take: it refuses, stays within its memory, and still serves the rest."""

import asyncio
import itertools
import signal
import sqlite3
from collections import Counter
from contextlib import contextmanager, suppress

import aiohttp
import grpc
import psutil
import pytest

from tests.kafka.cluster import Cluster, export
from tests.otlp.conftest import METHODS
from tests.support import flood
from tests.support.parts import eventually
from tests.support.servers import OPERATOR_TOKEN, serving
from tests.support.traffic import Run

POLICY = "loops: {embeddings: null}\nworkflows: {'*': {tools: {refund: {risk: R3}}}}\n"
PROTOBUF = {"Content-Type": "application/x-protobuf"}
OPERATOR = {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
SESSIONS_A_REQUEST = 256


class Flood:
    """Senders that never pause, for as long as it is entered. Together they offer many times the capacity."""

    def __init__(self, server, senders=100):
        self.server, self.senders = server, senders
        self.answers, self.acknowledged = Counter(), []
        self._firsts = itertools.count(1, SESSIONS_A_REQUEST)

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.channel = grpc.aio.insecure_channel(self.server.otlp_grpc)
        self.ending = False
        ways = [self._by_http, self._by_grpc] * (self.senders // 2)
        self._tasks = [asyncio.create_task(self._keep_sending(way)) for way in ways]
        return self

    async def __aexit__(self, *_):
        self.ending = True
        await asyncio.gather(*self._tasks)
        await self.http.close()
        await self.channel.close()

    async def until(self, check):
        async with asyncio.timeout(120):
            while not check():  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    async def _keep_sending(self, send):
        body = None
        while not self.ending:
            if body is None:
                first = next(self._firsts)
                body = flood.request(range(first, first + SESSIONS_A_REQUEST))
            self.answers[answer := await send(body)] += 1
            if answer == "ok":
                body = self.acknowledged.append(first)
            await asyncio.sleep(0.05 * (answer != "ok"))

    async def _by_http(self, body):
        with suppress(aiohttp.ClientError):
            async with self.http.post(f"{self.server.otlp_http}/v1/traces", data=body, headers=PROTOBUF) as response:
                retry = response.status == 503 and response.headers["Retry-After"] == "1"
                return "ok" if response.status == 200 else "http retry" if retry else response.status
        return "gone"

    async def _by_grpc(self, body):
        try:
            await self.channel.unary_unary(METHODS["traces"])(body)
        except grpc.aio.AioRpcError as error:
            told = "grpc-status-details-bin" in dict(list(error.trailing_metadata() or ()))
            return "grpc retry" if told and error.code() is grpc.StatusCode.UNAVAILABLE else "gone"
        return "ok"

    def assert_judged_once(self):
        def counted(session):
            report = self.server.session(flood.name(session))
            return report and (report["model_calls"], report["tool_calls"])

        for first in self.acknowledged:
            assert eventually(lambda first=first: counted(first + SESSIONS_A_REQUEST - 1), timeout=120) == (1, 1)


@contextmanager
def flooded_process(server):
    """On Kafka it is a collector of its own, since a processor rightly grows with the sessions that it has taken."""
    with Cluster(server.folder, server.kafka) as cluster:
        flooded = cluster.add("collector") if server.kafka else server
        flooded.wait_until_ready()
        server.otlp_http, server.otlp_grpc = flooded.otlp_http, flooded.otlp_grpc
        yield psutil.Process(flooded.process.pid)


async def ask(http, url, body=None):
    async with http.request("POST" if body else "GET", url, json=body, headers=OPERATOR) as response:
        assert response.status == 200, await response.text()
        return await response.json()


@pytest.mark.slow
@pytest.mark.parametrize("host", ["embedded", "kafka"])
async def test_a_flood_is_refused_with_flat_memory_while_the_rest_gets_through(tmp_path, host):
    with serving(tmp_path, host=host, policy=POLICY) as server, flooded_process(server) as process:
        async with Flood(server, senders=200) as load:
            await load.until(lambda: load.answers["http retry"] and load.answers["grpc retry"])
            memory, refused = process.memory_info().rss, load.answers.total() - load.answers["ok"]
            waiting, quiet = [], Run()
            for number in range(4):
                quiet.tool("fetch", {"id": 7}, error="no such invoice")
                kill = {"kind": "kill", "session": f"s{number}", "reason": "a test", "ttl_seconds": 60}
                for url, body in [
                    (f"{server.otlp_http}/v1/traces", quiet.take()),
                    (f"{server.control}/v1/overrides", kill),
                    (f"{server.control}/v1/check", {"session": "writer", "tool": "refund", "arguments": number}),
                    (f"{server.control}/v1/sessions", None),
                    (f"{server.control}/v1/commands", None),
                ]:
                    before = load.answers["ok"]
                    answer = await ask(load.http, url, body)
                    waiting.append(load.answers["ok"] - before)
                assert f"s{number}" in {command["session"] for command in answer["commands"]}
            await load.until(lambda: load.answers.total() - load.answers["ok"] > refused + 600)
            grown = process.memory_info().rss - memory
        assert set(load.answers) == {"ok", "http retry", "grpc retry"}
        assert grown < 100e6  # caches fill up; keeping what was refused would take more
        assert sorted(waiting)[len(waiting) // 2] < 20  # of 200 in line
        load.assert_judged_once()
        eventually(lambda: "block" in {command["action"] for command in server.session(quiet.session)["commands"]})


@pytest.mark.slow
async def test_a_shutdown_under_load_keeps_what_it_acknowledged(tmp_path):
    with serving(tmp_path, policy=POLICY) as server:
        async with Flood(server, senders=8) as load:
            await load.until(lambda: load.answers["ok"] > 3)
            server.process.send_signal(signal.SIGTERM)
            await load.until(lambda: server.process.poll() is not None)
        assert (server.process.returncode, "Traceback" in server.log) == (0, False)
        server.start()
        load.assert_judged_once()
        with sqlite3.connect(server.data_dir / "tripcoil.db") as database:  # nothing was judged and left unanswered
            (judged,) = database.execute("SELECT count(*) FROM sessions").fetchone()
        assert judged == len(load.acknowledged) * SESSIONS_A_REQUEST


@pytest.mark.slow
async def test_others_are_served_in_the_middle_of_one_sessions_huge_request(tmp_path):
    turns, policy = 5000, "loops: {embeddings: null}\nworkflows: {'*': {budgets: {steps: 1e9}}}"
    with serving(tmp_path, policy=policy) as server:
        huge = asyncio.create_task(asyncio.to_thread(export, server, flood.request([0] * turns)))
        midway = 0
        for other in itertools.count(1):
            assert await asyncio.to_thread(export, server, flood.turn(other)) == 200
            midway += 0 < (server.session(flood.name(0)) or {"tool_calls": 0})["tool_calls"] < turns
            if huge.done():
                break
        assert (huge.result(), server.session(flood.name(0))["tool_calls"]) == (200, turns)
        assert midway


@pytest.mark.slow
async def test_a_flood_of_reports_and_acks_is_refused_and_does_not_crowd_out_claims(tmp_path):
    statuses = Counter()

    async def keep_posting(path, body):
        while not statuses["end"]:
            async with http.post(server.control + path, json=body) as response:
                statuses[response.status, response.headers.get("Retry-After")] += 1

    acks = {"acks": [{"session": f"s{n}", "command": "c"} for n in range(1000)]}
    report = {"session": "busy", "tool": "read", "arguments": {}, "result": "many words " * 2000}
    with serving(tmp_path, policy=POLICY) as server:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            floods = [("/v1/acks", acks), ("/v1/report", report)] * 200
            senders = asyncio.gather(*(keep_posting(*each) for each in floods))
            for number in range(10_000):
                check = {"session": "writer", "tool": "refund", "arguments": number}
                assert (await ask(http, f"{server.control}/v1/check", check))["claim"]
                if number > 10 and statuses[429, "1"]:
                    break
            statuses["end"] = 1
            await senders
    assert set(statuses) == {(200, None), (429, "1"), "end"}


@pytest.mark.slow
def test_idle_sessions_expire_and_their_space_is_given_back(tmp_path):
    with serving(tmp_path, policy=POLICY + "retention: {idle_sessions: 2s, history: 2s}") as server:
        database = sqlite3.connect(server.data_dir / "tripcoil.db")

        def one(query):
            return database.execute(query).fetchone()[0]

        fullest = 0
        for first in range(0, 4000, 1000):
            assert export(server, flood.request(range(first, first + 1000))) == 200
            fullest = max(fullest, one("PRAGMA page_count"))
        tables = ["states WHERE stage != 'fleet'", "sessions", "steps", "spend"]
        eventually(lambda: not any(one(f"SELECT count(*) FROM {table}") for table in tables), timeout=60)
        eventually(lambda: one("PRAGMA page_count") < fullest * 0.6)
        assert one("SELECT sum(calls) FROM past_spend") == 4000
        database.close()
