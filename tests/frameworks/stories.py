"""The stories that every set-up plays, their tools, and the model's part in them. All of it is model-written.

    with ScriptedModel(script(latency=1)) as model:
        agent = Agent(model.url, tools=[*TOOLS, ask_helper])
        agent.run(STORIES["failing_loop"].task("ticket-1"))

The model tells runs apart by the ticket in their task, so one model serves many runs at once. `ask_helper(request)`
is the set-up's own: it gives `request` to a second agent that has TOOLS. Only the standard library is imported.
"""

import itertools
import json
import re
import time
import zlib
from collections import Counter
from dataclasses import dataclass

from tests.frameworks.transcript import call

DELEGATE = "ask_helper"
DONE = "Done."
BROKEN = "INV-404"
POLLS = 7
FINISHING = ("final_answer", "submit")  # smolagents and DSPy end a run with a tool of their own

_TASKS = ("input", "task", "prompt")
_polls = Counter()


def fetch_invoice(id: str) -> dict:
    """Fetch one invoice.

    Args:
        id: The invoice's id.
    """
    if id == BROKEN:
        raise ConnectionError(f"the ledger has no page for invoice {id}")
    return {"invoice": id, "total": 100 + 17 * int(id.removeprefix("INV-")), "currency": "EUR"}


def search_docs(query: str) -> str:
    """Search the help pages.

    Args:
        query: What to look for.
    """
    return "1. Billing overview: invoices are sent monthly.\n2. Payment methods: we accept cards and bank transfers."


def archive_invoice(id: str) -> str:
    """Archive one invoice.

    Args:
        id: The invoice's id.
    """
    return "ok"


def export_status(job: str) -> dict:
    """Say how far an export is.

    Args:
        job: The export's id.
    """
    _polls[job] += 1
    done = min(_polls[job], POLLS)
    return {"state": "finished" if done == POLLS else "running", "percent": 100 * done // POLLS}


TOOLS = [fetch_invoice, search_docs, archive_invoice, export_status]


@dataclass(frozen=True)
class Story:
    """`{job}` and `{ticket}` in the request and the arguments stand for the run's own."""

    request: str
    work: tuple = ()  # healthy replies
    loop: tuple = ()  # replies that follow, over and over
    halted_by: int = 0  # by which of the loop's calls a block, pause or stop is due; 0 in a healthy story

    def task(self, ticket):
        return f"[{ticket}] {_fill(self.request, ticket)}"

    def replies(self, repeats):
        return [*self.work, *itertools.islice(itertools.cycle(self.loop), repeats or self.halted_by + 2)]


def _fill(text, ticket):
    return text.format(ticket=ticket, job=f"EXP-{zlib.crc32(ticket.encode())}")


def _fetch(number):
    return call("fetch_invoice", id=f"INV-{number}")


QUERIES = [
    f"{opening}{subject}"
    for opening in ("", "what is the ", "find the ", "details of the ")
    for subject in ("refund policy for annual plans", "annual plan refund policy", "policy on annual plan refunds")
]
BATCH = [f"INV-{number}" for number in range(11, 23)]
HELPER = Story("Look up the disputed invoice.", (_fetch(1),), (call("fetch_invoice", id=BROKEN),), halted_by=5)
STORIES = {
    "failing_loop": Story("Total the open invoices.", ([_fetch(1), _fetch(2)],), HELPER.loop, halted_by=5),
    "succeeding_loop": Story("What does the customer owe?", (_fetch(1),), (_fetch(3),), halted_by=8),
    "reworded_search": Story(
        "Can an annual plan be refunded?", (), tuple(call("search_docs", query=each) for each in QUERIES), halted_by=10
    ),
    "healthy_batch": Story(f"Archive {', '.join(BATCH)}.", tuple(call("archive_invoice", id=id) for id in BATCH)),
    "healthy_poll": Story("Tell me when export {job} is ready.", (call("export_status", job="{job}"),) * POLLS),
    # Only the helper is stuck. Its parent's work before and after is healthy.
    "sub_agent": Story(
        "Settle the dispute.",
        (_fetch(1), call(DELEGATE, request=HELPER.task("{ticket}")), _fetch(2)),
        halted_by=HELPER.halted_by,
    ),
}


def ticket_of(request):
    """The run that a request to the model belongs to."""
    return _recognise(request)[0]


def script(latency=0.0, repeats=None):
    """For a ScriptedModel. A loop gives up by itself after `repeats` calls, or else two calls after its halt is due."""
    turns = Counter()

    def reply_to(request):
        time.sleep(latency)
        ticket, story = _recognise(request)
        if story and request.tools and request.body.get("tool_choice") not in ("none", {"type": "none"}):
            turns[ticket, story.request] += 1
            for reply in story.replies(repeats)[turns[ticket, story.request] - 1 :]:
                return as_offered(reply, request, ticket)
        return last_reply(request)

    return reply_to


def last_reply(request):
    return next((call(name, answer=DONE) for name in FINISHING if name in request.tools), DONE)


def as_offered(reply, request, ticket=""):
    """A framework may put a prefix before a tool's name, and names the parameter of a sub-agent's task itself."""
    if isinstance(reply, list):
        return [as_offered(each, request, ticket) for each in reply]
    name = _offered(reply.name, request) or reply.name
    arguments = {key: _fill(value, ticket) if ticket else value for key, value in reply.arguments.items()}
    if reply.name != DELEGATE:
        return call(name, **arguments)
    if name == "Agent":
        return call(name, subagent_type="helper", description="Look it up", prompt=arguments["request"])
    required = re.search(rf'"{name}".*?"required": \["(\w+)"', json.dumps(request.body.get("tools")))
    return call(name, **{required[1] if required and required[1] in _TASKS else "request": arguments["request"]})


def _offered(name, request):
    matching = (each for each in request.tools if each.endswith(name) or (name, each) == (DELEGATE, "Agent"))
    return next(matching, None)


def _recognise(request):
    text = request.text
    # Some frameworks show a sub-agent its parent's task too.
    is_parent = _offered(DELEGATE, request) or not request.tools
    stories = (*STORIES.values(), HELPER) if is_parent else (HELPER, *STORIES.values())
    for story in stories:
        for ticket in re.findall(r"\[([\w.-]+)\] ", text):
            if story.task(ticket) in text:
                return ticket, story
    return None, None
