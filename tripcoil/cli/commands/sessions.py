"""tripcoil sessions"""

from typing import Annotated, Any

import typer

from tripcoil.cli.client import OperatorClient
from tripcoil.cli.listing import AsJson, Limit, Offset, Row, cost, dollars, print_json, print_rows, print_table, when
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir
from tripcoil.cli.terminal import one_line

_STATES = (
    "burning, shadow, waiting, partly_stopped, ignored, stopped, blocked, warned, running, idle,"
    " or tripped for any that ever did"
)
_NONE_YET = "The server has seen no session, from a Guard or from traces. `tripcoil doctor` says which spans came."


def command(
    session: Annotated[str | None, typer.Argument(help="Show this one's last steps and commands.")] = None,
    search: Annotated[str, typer.Option(help="Part of an id, a workflow, a tenant or a user.")] = "",
    show: Annotated[str, typer.Option(metavar="STATE", help=f"Only these: {_STATES}.")] = "all",
    by_cost: Annotated[bool, typer.Option("--by-cost", help="The costliest first.")] = False,
    limit: Limit = 30,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """List sessions, the worst first, or show one."""
    if session is not None:
        timeline = OperatorClient(url, data_dir).get("timeline", session=session, limit=limit)
        return print_json([timeline]) if as_json else _print_timeline(timeline)
    asked = {"search": search, "show": show, "sort": by_cost and "cost", "limit": limit, "offset": offset}
    rows = OperatorClient(url, data_dir).get("sessions", **asked)["sessions"]
    header = ("state", "session", "workflow", "cost", "calls", "last step", "why")
    is_filtered = search or show != "all" or offset
    return print_rows(rows, as_json, header, _cells, "No session matches." if is_filtered else _NONE_YET)


def _cells(row: Row) -> tuple[Any, ...]:
    counts = row["counts"]
    calls = counts["model_calls"] + counts["tool_calls"]
    return row["state"], row["session"], row["workflow"], cost(counts), calls, when(row["updated"]), _why(row)


def _why(row: Row) -> str:
    if row["command"] is None:
        return ""
    notes = []
    if (after := row["aftermath"]) and (row["state"] != "waiting" or after["calls"]):
        since = "calls since: {}" + ("+" if after["more"] else "") + ", {}"
        notes.append("obeyed" if after["obeyed"] else since.format(after["calls"], dollars(after["cost_usd"])))
        if after["other_calls"]:
            notes.append("other agents' " + since.format(after["other_calls"], dollars(after["other_cost_usd"])))
    reason = f"{'' if row['in_force'] else 'earlier: '}{row['command']['reason']}"
    return f"{reason} ({'; '.join(notes)})" if notes else reason


def _print_timeline(timeline: Row) -> None:
    state, session, workflow, spent, calls, _, why = _cells(timeline)
    print(one_line(f"{session} of {workflow or 'no workflow'} is {state}: {spent}, {calls} calls. {why}"))
    for each in timeline["repetitions"]:
        first, times = each["first"], f"the same answer {each['times']:,} times"
        print(
            one_line(f"Steps {first['number']} to {each['last']}: {times}, {dollars(each['cost_usd'])}: {_what(first)}")
        )
    if timeline["counted_from"] > 1:
        print(f"Repeats and agents' totals are counted from step {timeline['counted_from']}.")
    if len(timeline["agents"]) > 1:
        print()
        agents = (
            (each["state"], each["name"], each["instances"], cost(each), each["calls"], when(each["updated"]))
            for each in timeline["agents"]
        )
        print_table(("state", "agent", "instances", "cost", "calls", "last step"), agents, "")
    print()
    header = ("step", "time", "agent", "cost", "repeats", "kind", "what")
    print_table(header, map(_step_cells, timeline["steps"]), "No steps are stored.")
    print()
    commands = (_command_cells(issued, issued["command"]) for issued in reversed(timeline["commands"]))
    print_table(("command", "given", "action", "rule", "now", "reason"), commands, "No commands.")


def _step_cells(step: Row) -> tuple[Any, ...]:
    at = step["start"] + (step["seconds"] if step["kind"] == "end" else 0)
    spent = step.get("cost_usd") and cost({"cost_usd": step["cost_usd"], "unpriced_calls": "estimated" in step})
    return step["number"], when(at), step.get("agent"), spent or None, step.get("repeats"), step["kind"], _what(step)


def _what(step: Row) -> str:
    what = f"{step['name']}({step.get('arguments', '')})" if step["kind"] == "tool" else step["name"]
    answer = "refused" if step.get("refused") else step.get("result") or step.get("error")
    return f"{what} -> {answer}" if answer else what


def _command_cells(issued: Row, given: Row) -> tuple[Any, ...]:
    action = f"would {given['action']}" if given["shadow"] else given["action"]
    state = "in force" if issued["in_force"] else ""
    return given["id"], when(issued["at"]), action, given["rule"], state, given["reason"]
