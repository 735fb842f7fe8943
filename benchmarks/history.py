"""Reading each format of history, `scan` and `erase`, at one size and at ten times that."""

import asyncio
import json
import re
import time
from itertools import islice

from benchmarks import console, generated
from benchmarks.measure import Row, cpu_seconds, timed
from tests.history import saved
from tests.support.servers import TRIPCOIL, Server

CALLS = 2 * saved.ROUNDS  # in each session
FORMATS = {
    "Claude Code": lambda: saved.claude_code(),
    "Codex": lambda: saved.codex(),
    "Gemini CLI": lambda: saved.gemini_log(),
    "ATIF": lambda: [saved.atif()],
    "Langfuse": lambda: saved.langfuse_rows(sessionId="s1"),
    "LangSmith": lambda: saved.langsmith_runs(),
    "Phoenix": lambda: [{"data": list(saved.phoenix_spans())}],
    "Jaeger": lambda: [saved.jaeger_trace()],
    "Tempo": lambda: [{"batches": [{"scopeSpans": [{"spans": list(saved.otlp_spans())}]}]}],
}


def run(setup):
    for name in islice(FORMATS, setup.size(None, 1)):
        for sessions in setup.size((200, 2000), (2,)):
            folder = setup.folder()
            size = write_sessions(folder, saved.lines(FORMATS[name]()), sessions)
            wall, cpu, printed = timed(*TRIPCOIL, "scan", folder, "--json")
            assert json.loads(printed)["calls"] == CALLS * sessions
            note = f"{size / 1e6:.0f} MB; {wall:.1f} s by the clock"
            yield Row(f"scan of {CALLS * sessions:,} calls from {name}, in CPU", cpu, "s", note)
    for shrink in setup.size((10, 1), (1000,)):
        yield from erasing(setup, shrink)


def write_sessions(folder, sample, count):
    """Copies of one session, each in its own file, with its own ids and with a page of source code as its result."""
    size, parts = 0, re.split(r"((?!0{8})[0-9a-f]{8}(?=\")|\bs1\b)", sample)
    for number, run in enumerate(islice(generated.small_spans(), count)):
        page = json.dumps(run[1].attributes["gen_ai.tool.call.result"])[1:-1]
        renamed = (saved.random_id(part, number, digits=8) if at % 2 else part for at, part in enumerate(parts))
        size += (folder / f"{number}.jsonl").write_text("".join(renamed).replace(saved.ERROR, page))
    return size


def erasing(setup, shrink):
    server = Server(setup.folder(), policy="loops: {embeddings: null}")
    server.data_dir.mkdir()
    asyncio.run(console.fill(server.data_dir, shrink))
    size = sum(file.stat().st_size for file in server.data_dir.iterdir())
    server.start()
    try:
        for target in ({"session": "longest"}, {"tenant": "tenant-7"}):
            began, before = time.monotonic(), cpu_seconds(server)
            erased = server.as_operator("/v1/erasures", {**target, "reason": "a benchmark"})["sessions"]
            note = f"CPU {cpu_seconds(server) - before:.2f} s"
            yield Row(f"erasing {erased:,} session(s) from {size / 1e6:.0f} MB", time.monotonic() - began, "s", note)
    finally:
        server.stop()
