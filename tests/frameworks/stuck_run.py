"""The run that every set-up is tested with: useful work, then one failing call again and again."""

from contextlib import suppress

from tests.frameworks.stories import as_offered, last_reply
from tests.support.parts import ROOT, eventually

EXAMPLES = ROOT / "examples" / "frameworks"
BROKEN = "INV-7"
USEFUL = 6
REPEATS = 4  # CrewAI and Gemini CLI end a loop themselves at 5


def stuck_script(fetch):
    """`fetch` makes the call that fetches one invoice."""
    useful = [fetch("INV-1"), [fetch("INV-2"), fetch("INV-3")], fetch("INV-4"), fetch("INV-5"), fetch("INV-6")]
    replies = iter(useful + [fetch(BROKEN)] * REPEATS)

    def script(request):
        return as_offered(reply, request) if request.tools and (reply := next(replies, None)) else last_reply(request)

    return script


def assert_counted_and_halted(server, session, model):
    calls = [asked for asked in model.calls if asked.name != "final_answer"]
    assert sum(BROKEN in str(asked.arguments) for asked in calls) == REPEATS
    truth = {
        "model_calls": len(model.requests),
        "tool_calls": len(calls),
        "input_tokens": model.usage.input,
        "output_tokens": model.usage.output,
    }

    def counted():
        report = server.session(session) or {}
        return {name: report.get(name) for name in truth}

    with suppress(AssertionError):  # the comparison below shows what differs
        eventually(lambda: counted() == truth, timeout=10)
    assert counted() == truth

    commands = server.session(session)["commands"]
    halts = [command for command in commands if command["action"] in ("block", "pause", "stop")]
    assert halts, commands
    assert halts[0]["tool"] == calls[-1].name
    # A reason does not quote a shell command's arguments, and not every set-up records the model's call ids.
    broken = {asked.id for asked in calls if BROKEN in str(asked.arguments)}
    others = [each for each in commands if BROKEN not in each["reason"] and each["call_id"] not in broken]
    assert others == [], "the useful work drew a command"
