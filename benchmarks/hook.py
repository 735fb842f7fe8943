"""What `tripcoil hook` costs as a whole process, against a real server: uv run python -m benchmarks.hook"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.servers import serving
from tests.support.traffic import words

RUNS = 50


def measure(label, command, event_of, env):
    walls, before = [], resource.getrusage(resource.RUSAGE_CHILDREN)
    for number in range(RUNS):
        given, began = json.dumps(event_of(number)).encode(), time.perf_counter()
        done = subprocess.run(command, input=given, capture_output=True, check=True, env=env)
        walls.append(time.perf_counter() - began)
        assert not done.stdout, done.stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / RUNS
    print(f"{label:28} CPU {cpu * 1000:5.1f} ms   wall, median {statistics.median(walls) * 1000:5.1f} ms")


def event(name, size=0):
    def of(number):
        call = {"tool_name": "Read", "tool_input": {"file_path": words(1)}, "tool_use_id": f"{size}-{number}"}
        result = (words(100) + "\n") * (size // 800)
        return {"session_id": "s", "hook_event_name": name, "tool_calls": [], "tool_response": result, **call}

    return of


def main():
    with tempfile.TemporaryDirectory() as folder, serving(folder) as server:
        env = {**os.environ, "XDG_STATE_HOME": folder, "TRIPCOIL_URL": server.control}
        hook = [Path(sys.executable).with_name("tripcoil"), "hook", "claude-code"]
        measure("Python doing nothing", [sys.executable, "-c", ""], event(""), env)
        measure("before a call", hook, event("PreToolUse"), env)
        measure("after it, 4 kB result", hook, event("PostToolUse", 4_000), env)
        measure("after it, 400 kB result", hook, event("PostToolUse", 400_000), env)
        measure("after its batch", hook, event("PostToolBatch"), env)
        assert server.session("s")["tool_calls"] == 2 * RUNS


if __name__ == "__main__":
    main()
