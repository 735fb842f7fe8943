"""Recorded runs with labels, as the Steps that their traces would give.

A file has one JSON object a line: `id`, `source`, `outcome` and `steps`, and then either `label` or `expect`.

    {"kind": "user", "text": ...}   {"kind": "llm", "text": ...}
    {"kind": "tool", "name": ..., "args": ..., "result": ..., "error": false}
    "label": {"label": "stuck", "onset": 12, "sure": 20, "end": 58}   or {"label": "healthy"}
    "expect": {"stop": true, "not_before": 12, "by": 22}              or {"stop": false}

A step may have `t` and `dur` in seconds, and `agent`, a path such as `lead/researcher#2`. Numbers are step indexes.
"""

import json
import lzma
from itertools import takewhile
from typing import NamedTuple

from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.envelopes import unwrap
from tripcoil.detectors.loops.requests import number_of
from tripcoil.detectors.step import Kind, Step

_SECONDS = {"user": 20.0, "llm": 2.0, "tool": 0.5}  # for a run with no clock
_EPOCH = 1_800_000_000
ONE_CALL = 2  # steps


class Loop(NamedTuple):
    first: int  # a halt from here
    in_time: int  # to here is in time,
    last: int  # and to here is a catch


def read_runs(paths):
    for path in paths:
        with (lzma.open if str(path).endswith(".xz") else open)(path, "rt", encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def truth_of(run):
    """A Loop, "healthy", "successful" or None."""
    if expect := run.get("expect"):
        return Loop(expect["not_before"], expect["by"], len(run["steps"])) if expect["stop"] else "healthy"
    label = run.get("label", {})
    if label.get("label") == "stuck":
        return Loop(label["onset"], label["sure"] + ONE_CALL, label["end"] - 1)
    if label:
        return "healthy" if label["label"] == "healthy" else None
    return "successful" if run.get("outcome") == "success" else None


def steps_of(run):
    """The span id of each is its index in the run."""
    steps, ends, prompt, turn, ended = [], {}, None, 0, 0.0
    for index, each in enumerate(run["steps"]):
        start = each.get("t", ended + 0.01)
        ended = max(start + each.get("dur", 0.01 if "t" in each else _SECONDS[each["kind"]]), ended + 0.001)
        if each["kind"] == "user":
            prompt, turn = text_content(each.get("text", ""), excerpts=False), turn + 1
            continue
        path = each.get("agent", "agent").split("/")
        step = _step(Kind.TOOL if each["kind"] == "tool" else Kind.MODEL, turn, path, index, min(start, ended), ended)
        if step.kind is Kind.TOOL:
            step.name, step.call_id, step.failed = each["name"], f"call-{index}", bool(each.get("error"))
            result = unwrap(each.get("result")).value
            step.tool = tool_content(step.name, each.get("args"), result, "_OTHER" if step.failed else None)
        else:
            asked = [*takewhile(lambda later: later["kind"] == "tool", run["steps"][index + 1 : index + 65])]
            step.asked = tuple(call["name"] for call in asked)
            step.asked_ids = tuple(number_of(f"call-{index + 1 + at}") for at in range(len(asked)))
            step.said, step.prompt, prompt = text_content(each["text"]) if each.get("text") else None, prompt, None
        steps.append(step)
        for depth in range(1, len(path) + 1):
            ends[turn, *path[:depth]] = _step(Kind.END, turn, path[:depth], index, ended, ended + 1e-4 / depth)
    return sorted([*steps, *ends.values()], key=lambda step: step.end)


def _step(kind, turn, path, index, start, end):
    step = Step(kind, f"trace-{turn}", str(index), _EPOCH + start, _EPOCH + end, _EPOCH + end, "run")
    step.agent, step.agent_name = f"{turn}/{'/'.join(path)}", path[-1].split("#")[0]
    step.parent_id = "/".join(path[:-1] if kind is Kind.END else path)
    return step
