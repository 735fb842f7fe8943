"""Whether tripcoil's report of a run agrees with what happened."""

from datetime import datetime

from tests.frameworks import stories, stuck_run
from tests.frameworks.matrix.play import ENDLESS
from tests.frameworks.matrix.setups import EXAMPLE

CHECKS = ("session", "model_calls", "tool_calls", "tokens", "price", "early", "late", "agent", "ending", "strays")
# A busy machine puts pauses between calls, which earn a loop more patience. So live tests leave this to the recordings.
BY_THE_CLOCK = ("late",)
HALTS = ("block", "pause", "stop")


def faults(setup, truths, reports, stopped=None, unchecked=()):
    """By ticket, what is wrong and not a stated limit of the set-up. `reports` are by session.

    `stopped` is how a loop ends, if something stands in the way of every run.
    """
    found, unclaimed = {}, dict(reports)
    for ticket, truth in truths.items():
        waived = " ".join(limit.waived for limit in _limits(setup, [ticket])).split()
        report = unclaimed.pop(truth.get("session", ticket), None)
        wrong = _wrong(ticket, truth, report, stopped) if report else [("session", "there is none")]
        found[ticket] = [f"{check}: {what}" for check, what in wrong if check not in (*waived, *unchecked)]
    kinds = ["model_calls"] + ["tool_calls"] * (not any("strays" in each.waived for each in _limits(setup, truths)))
    found["other sessions"] = [name for name, each in unclaimed.items() if any(map(each.get, kinds))][:3]
    return {ticket: wrong for ticket, wrong in found.items() if wrong}


def _limits(setup, tickets):
    return [limit for ticket in tickets for limit in setup.limits_of(ticket)]


def _wrong(ticket, truth, report, stopped):
    healthy, due, stuck_agent = _expected(ticket)
    guarded, asked_at = stopped or ticket.endswith("guarded"), truth["asked_at"]
    totals = {name: truth[name] for name in ("model_calls", "input_tokens", "output_tokens")}
    if not (guarded and due):  # a refused call is not counted
        totals["tool_calls"] = len(asked_at)
    for name, total in totals.items():
        if report[name] != total:
            yield "tokens" if name.endswith("tokens") else name, f"{name} is {report[name]}, not {total}"
    if report["unpriced_calls"]:  # every scripted model has a listed price
        yield "price", f"{report['unpriced_calls']} model calls were charged an estimate"

    halts = [each for each in report["commands"] if each["action"] in HALTS and not each.get("shadow")]
    if halts:
        first = min(datetime.fromisoformat(each["step_time"]).timestamp() for each in halts)
        calls = sum(time <= first for time in asked_at)
        if not healthy < calls <= due:
            said = f"halted after call {calls}, where the loop is calls {healthy + 1} to {due}: {halts[0]['reason']}"
            yield "late" if due and calls > due else "early", said
        if stuck_agent and {each.get("agent") for each in halts} & {None, "billing"}:
            yield "agent", "the parent is halted for its helper's loop"
    elif due and len(asked_at) >= due:  # CrewAI ends some loops itself before that
        yield "late", "there is no halt"

    ended_itself = len(asked_at) < due and not any(each["action"] == "stop" for each in halts)
    ending = (stopped or "stopped") if guarded and due and not (stuck_agent or ended_itself) else stories.DONE
    if not ended(truth, ending) or len(asked_at) >= ENDLESS:
        yield "ending", f"after {len(asked_at)} calls: {truth.get('ending', '')[-1500:]}"


def ended(truth, ending):
    """A coding agent does not say how it ended."""
    return ending in truth.get("ending", ending)[-200:]


def _expected(ticket):
    """How many calls are healthy, by which call a halt is due, and whether only a sub-agent is stuck."""
    if ticket == EXAMPLE:
        return stuck_run.USEFUL, stuck_run.USEFUL + stuck_run.REPEATS, False
    story = stories.STORIES[ticket.partition(".")[0]]
    work = [each for reply in story.work for each in (reply if isinstance(reply, list) else [reply])]
    names = [each.name for each in work]
    delegates = stories.DELEGATE in names
    healthy = names.index(stories.DELEGATE) + 1 + len(stories.HELPER.work) if delegates else len(work)
    return healthy, story.halted_by and healthy + story.halted_by, delegates
