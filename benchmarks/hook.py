"""What `tripcoil hook` costs as a whole process, against a real server."""

import json
import os
import statistics
import sys
from pathlib import Path

from benchmarks.measure import Row, timed
from tests.support.traffic import words

EVENTS = {
    "before a call": ("PreToolUse", 0),
    "after it, with a 4 KB result": ("PostToolUse", 4_000),
    "after it, with a 400 KB result": ("PostToolUse", 400_000),
    "after its batch": ("PostToolBatch", 0),
}


def run(setup):
    hook, repeats = (Path(sys.executable).with_name("tripcoil"), "hook", "claude-code"), setup.size(50, 1)
    with setup.server() as server:
        env = {**os.environ, "XDG_STATE_HOME": str(setup.folder()), "TRIPCOIL_URL": server.control}
        for what, (name, size) in EVENTS.items():
            runs = [timed(*hook, input=event(name, size, number), env=env) for number in range(repeats)]
            walls, cpus, outputs = zip(*runs, strict=True)
            assert not any(outputs), outputs
            yield Row(
                f"{what}, median", statistics.median(walls) * 1e3, "ms", f"CPU {statistics.median(cpus) * 1e3:.0f} ms"
            )
        assert server.session("s")["tool_calls"] == 2 * repeats


def event(name, size, number):
    call = {"tool_name": "Read", "tool_input": {"file_path": words(1)}, "tool_use_id": f"{size}-{number}"}
    result = (words(100) + "\n") * (size // 800)
    return json.dumps({"session_id": "s", "hook_event_name": name, "tool_calls": [], "tool_response": result, **call})
