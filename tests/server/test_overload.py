"""More than the server can take: it refuses, stays within its memory, and still serves the rest."""

import asyncio
import itertools
import sqlite3
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp
import psutil
import pytest

from tests.kafka.cluster import deployed, export
from tests.kafka.conftest import until
from tests.kafka.ordeal import WRITES
from tests.server.agent import Agent
from tests.support import flood
from tests.support.parts import eventually
from tests.support.senders import GRPC_RETRY, HTTP_RETRY, OK, senders
from tests.support.servers import serving

pytestmark = pytest.mark.slow

SESSIONS_A_REQUEST = 256
BOTH_HOSTS = pytest.mark.parametrize("host", ["embedded", "kafka"])


class Flood:
    def __init__(self):
        self.answers, self.acknowledged, self.ending = Counter(), [], False
        self._firsts = itertools.count(1, SESSIONS_A_REQUEST)

    @property
    def refused(self):
        return self.answers.total() - self.answers[OK]

    async def keep_sending(self, send):
        while not self.ending:
            first = next(self._firsts)
            body = flood.request(range(first, first + SESSIONS_A_REQUEST))
            while not self.ending:
                self.answers[answer := await send(body)] += 1
                if answer == OK:
                    self.acknowledged.append(first)
                    break
                await asyncio.sleep(0.05)

    def assert_judged_once(self, control):
        def counted(session):
            report = control.session(flood.name(session))
            return report and (report["model_calls"], report["tool_calls"])

        for first in self.acknowledged:
            assert eventually(lambda first=first: counted(first + SESSIONS_A_REQUEST - 1), timeout=120) == (1, 1)


@asynccontextmanager
async def flooding(collector, count):
    """So many senders, half of them on gRPC, which hardly pause even when they are told to."""
    load = Flood()
    async with senders(collector) as send:
        sending = asyncio.gather(*map(load.keep_sending, [send.by_http, send.by_grpc] * (count // 2)))
        try:
            yield load
        finally:
            load.ending = True
            await sending


@BOTH_HOSTS
async def test_a_flood_is_refused_with_flat_memory_while_the_rest_gets_through(tmp_path, host):
    with deployed(tmp_path, host, WRITES) as (collector, _, control, _):
        process, overtaken = psutil.Process(collector.process.pid), []
        async with flooding(collector, 200) as load, senders(collector) as quiet, senders(control) as operator:
            await until(lambda: load.answers[HTTP_RETRY] and load.answers[GRPC_RETRY], timeout=120)
            memory, refused = process.memory_info().rss, load.refused
            for number in range(4):
                kill = {"kind": "kill", "force": True, "session": f"s{number}", "reason": "a test", "ttl_seconds": 600}
                claim = {"session": "writer", "tool": "refund", "arguments": number}
                for send, *arguments in [
                    (quiet.by_http, flood.turn(0, stuck=True)),
                    (operator.to_control, "/v1/overrides", kill),
                    (operator.to_control, "/v1/check", claim),
                    (operator.to_control, "/v1/sessions"),
                    (operator.to_control, "/v1/commands"),
                ]:
                    before = load.answers[OK]
                    assert await send(*arguments) == OK, arguments
                    overtaken.append(load.answers[OK] - before)
            assert {"s0", "s3"} <= {command["session"] for command in control.as_agent("/v1/commands")["commands"]}
            await until(lambda: load.refused > refused + 600, timeout=120)
            grown = process.memory_info().rss - memory
        assert set(load.answers) == {OK, HTTP_RETRY, GRPC_RETRY}
        assert grown < 100e6  # caches fill up; keeping what was refused would take more
        assert sorted(overtaken)[len(overtaken) // 2] < 20  # of 200 in line
        load.assert_judged_once(control)
        Agent(control, session=flood.name(0)).answered("block", "fetch", {"id": "INV-7"})


@BOTH_HOSTS
async def test_a_shutdown_under_load_answers_all_that_it_took_and_keeps_it(tmp_path, host):
    with deployed(tmp_path, host, WRITES) as roles:
        servers = roles.processes.values()
        async with flooding(roles.collector, 8) as load:
            await until(lambda: load.answers[OK] > 3)
            for server in servers:
                server.process.terminate()
            await until(lambda: all(server.process.poll() is not None for server in servers))
        for server in servers:
            assert (server.process.returncode, "Traceback" in server.log) == (0, False)
            server.start(wait=False)
        for server in servers:
            server.wait_until_ready()
        load.assert_judged_once(roles.control)

        marks = range(10**6, 10**6 + 30)  # on every partition, and so behind anything that was taken unanswered
        assert export(roles.collector, flood.request(marks)) == 200
        eventually(lambda: all(roles.control.session(flood.name(mark)) for mark in marks))
        (spend,) = roles.control.as_operator("/v1/spend?by=model")["spend"]
        assert spend["calls"] == len(load.acknowledged) * SESSIONS_A_REQUEST + len(marks)


async def test_others_are_served_in_the_middle_of_one_sessions_huge_request(tmp_path):
    turns, policy = 5000, "loops: {embeddings: null}\nworkflows: {'*': {budgets: {steps: 1e9}}}"
    with serving(tmp_path, policy=policy) as server:
        huge = asyncio.create_task(asyncio.to_thread(export, server, flood.request([0] * turns)))
        midway = 0
        for other in itertools.cycle(range(1, 100)):  # of other tenants, since its own may be told to wait
            assert await asyncio.to_thread(export, server, flood.turn(other)) == 200
            midway += 0 < (server.session(flood.name(0)) or {"tool_calls": 0})["tool_calls"] < turns
            if huge.done():
                break
        assert (huge.result(), server.session(flood.name(0))["tool_calls"]) == (200, turns)
        assert midway


async def test_a_flood_of_reports_and_acks_is_refused_and_does_not_crowd_out_claims(tmp_path):
    statuses, ending = Counter(), asyncio.Event()

    async def keep_posting(path, body):
        while not ending.is_set():
            async with http.post(server.control + path, json=body) as response:
                statuses[response.status, response.headers.get("Retry-After")] += 1

    acks = {"acks": [{"session": f"s{n}", "command": "c"} for n in range(1000)]}
    report = {"session": "busy", "tool": "read", "arguments": {}, "result": "many words " * 2000}
    with serving(tmp_path, policy=WRITES) as server:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            floods = [("/v1/acks", acks), ("/v1/report", report)] * 200
            posting = asyncio.gather(*(keep_posting(*each) for each in floods))
            for number in range(10_000):
                check = {"session": "writer", "tool": "refund", "arguments": number}
                async with http.post(f"{server.control}/v1/check", json=check) as response:
                    assert (await response.json())["claim"]
                if number > 10 and statuses[429, "1"]:
                    break
            ending.set()
            await posting
    assert set(statuses) == {(200, None), (429, "1")}


def test_idle_sessions_expire_and_their_space_is_given_back(tmp_path):
    with serving(tmp_path, policy=WRITES + "retention: {idle_sessions: 2s, history: 6s}") as server:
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
