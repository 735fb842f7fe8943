"""Writes made-up Claude Code transcripts to `history/`, and their labels to `labels.csv`, for the tutorial."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

PARTS = ["billing", "search", "login", "export", "email", "upload", "cache", "report"]
WORDS = "order total price user token page limit retry queue index field value event batch route status".split()  # noqa: SIM905


def calls_of(number, chance):
    """Its label, and its tool calls: the tool, the arguments, the result and whether it failed."""
    part = PARTS[number % len(PARTS)]
    calls = []
    for file in chance.sample(WORDS, 3):
        code = "\n".join("def {}_{}({}):\n    return {}.{}".format(*chance.sample(WORDS, 5)) for _ in range(6))
        calls.append(("Read", {"file_path": f"{part}/{file}.py"}, code, False))
    if number % 6 == 0:  # it runs a broken command again and again
        error = f"ERROR: No matching distribution found for {part}-sdk==9.1"
        return "stuck", calls + [("Bash", {"command": f"pip install {part}-sdk==9.1"}, error, True)] * (
            12 + number // 3
        )
    if number % 6 == 1:  # a flaky server, which answers in the end
        asked = {"url": f"https://docs.example.com/{part}"}
        calls += [("WebFetch", asked, "The page could not be rendered", True)] * 3
        calls.append(("WebFetch", asked, f"The {part} API takes a limit and returns one page of rows.", False))
    return "healthy", [*calls, ("Bash", {"command": f"pytest tests/{part}"}, f"{20 + number} passed", False)]


def records_of(session, number, calls):
    now = datetime(2026, 9, 1, 9, tzinfo=UTC) + timedelta(hours=7 * number)

    def record(kind, seconds, content, **message):
        nonlocal now
        now += timedelta(seconds=seconds)
        return {
            "type": kind,
            "sessionId": session,
            "timestamp": now.isoformat(),
            "message": {"content": content, **message},
        }

    yield record("user", 0, f"Fix the bug in ticket {number}.")
    for turn, (tool, arguments, result, failed) in enumerate(calls):
        id = f"{number}.{turn}"
        usage = {"input_tokens": 900, "cache_read_input_tokens": 40_000 + 900 * turn, "output_tokens": 300}
        asked = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
        yield record("assistant", 4, [asked], id=id, model="claude-sonnet-4-5", usage=usage)
        yield record("user", 2, [{"type": "tool_result", "tool_use_id": id, "content": result, "is_error": failed}])


Path("history").mkdir(exist_ok=True)
labels = ["session,label"]
for number in range(1, 91):
    session = f"task-{number:02}"
    label, calls = calls_of(number, random.Random(number))
    lines = (json.dumps(record) + "\n" for record in records_of(session, number, calls))
    Path("history", f"{session}.jsonl").write_text("".join(lines))
    labels.append(f"{session},{label}")
Path("labels.csv").write_text("\n".join(labels) + "\n")
