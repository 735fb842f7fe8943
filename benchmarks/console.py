"""What the console's requests cost the server, over a million stored steps."""

import asyncio
import time

import msgspec
from msgspec import structs

from benchmarks.measure import Row, cpu_seconds
from tests.support.servers import Server
from tripcoil.detectors.content import tool_content
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.embedded import EmbeddedHost
from tripcoil.streams.history import SessionUpdate, Spend
from tripcoil.streams.stage import Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View

PAST, RUNNING, STUCK, TURNS, LONGEST = 42_000, 2_000, 1_000, 10, 100_000
REPEATS = 10
PATHS = [
    "status",
    "sessions?limit=50",
    "sessions?limit=50&search=past-4111",
    "sessions?limit=50&sort=cost",
    "sessions?limit=50&show=tripped",
    "sessions?limit=50&show=idle",
    "timeline?session=longest",
    "timeline?session=longest&until=50000",
    "trips?limit=50",
    "dead-letters?limit=50",
    "spend",
    "spend.csv",
]
FAILURE = tool_content("fetch_invoice", {"id": "INV-7"}, None, "no such invoice")
FINDS = [tool_content("read", {"path": f"{word}.md"}, f"all about {word}", None) for word in "abcdefghijklmnop"]


def turn(session, number, stuck):
    now, names = time.time(), {"session": session, "workflow": "billing", "tenant": f"tenant-{hash(session) % 50}"}
    model = Step(
        Kind.MODEL, session, f"m{number}", now, now, now, name="model", cost_usd=0.01, asked=("read",), **names
    )
    tool = Step(Kind.TOOL, session, f"t{number}", now, now, now, name="read", failed=stuck, **names)
    tool.tool = FAILURE if stuck else FINDS[number]
    return [model, tool]


async def fill(folder, shrink):
    """Live sessions go through the stages, and the stuck ones ignore their stops. The past is copies of one."""
    view = View(open_database(folder))
    host = EmbeddedHost(stages(CompiledPolicy(), None), view)

    async def judge(sessions, turns, stuck):
        for number in range(turns):
            out = Outbox()
            out.send_steps([step for session in sessions for step in turn(session, number, stuck)])
            await host.publish(out)

    await judge(["first"], TURNS, stuck=False)
    summary, steps = view.history.summary("first"), msgspec.Raw(msgspec.msgpack.encode(turn("first", 0, False)))

    def copies(session, count, at):
        past = structs.replace(summary, session=session, updated=at, working=False)
        spend = [Spend(int(at // 86400), "model", count, 0, 1000, 100, 0.1)]
        return [SessionUpdate(past, first, steps, spend) for first in range(0, count, 2)]

    with view.database:
        for number in range(PAST // shrink):
            view.history_writer.add(copies(f"past-{number}", 2 * TURNS, time.time() - 600 - 20 * number))
        view.history_writer.add(copies("longest", LONGEST // shrink, time.time()))
    await judge([f"running-{number}" for number in range(RUNNING // shrink)], TURNS, stuck=False)
    await judge([f"stuck-{number}" for number in range(STUCK // shrink)], TURNS, stuck=True)
    view.database.close()


def run(setup):
    server = Server(setup.folder(), policy="loops: {embeddings: null}")
    server.data_dir.mkdir()
    asyncio.run(fill(server.data_dir, setup.size(1, 1000)))
    server.start()
    try:
        for path in PATHS:
            before = cpu_seconds(server)
            server.as_operator(f"/v1/{path}")
            yield Row(f"GET /v1/{path}, the first time", (cpu_seconds(server) - before) * 1e3, "ms")
            before = cpu_seconds(server)
            for _ in range(REPEATS):
                server.as_operator(f"/v1/{path}")
            yield Row(f"GET /v1/{path}", (cpu_seconds(server) - before) / REPEATS * 1e3, "ms")
    finally:
        server.stop()
