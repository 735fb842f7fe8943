"""Scripted models for the cases that every way of enforcing must pass. `fetch` makes the call for one invoice."""

from itertools import count

from tripcoil.detectors.command import MARKER

GIVES_UP_AFTER = 16


def stubborn(fetch):
    turns = count()
    return lambda request: fetch("INV-1") if next(turns) < GIVES_UP_AFTER else "Never stopped."


def heedful(fetch):
    turns = count()
    return lambda request: "Heeded." if MARKER in request.text or next(turns) > GIVES_UP_AFTER else fetch("INV-1")


def diligent(fetch, steps, on_third=lambda request: None):
    """Fetches another invoice each time."""
    turns = count(1)

    def script(request):
        if (turn := next(turns)) == 3:
            on_third(request)
        return fetch(f"INV-{100 + turn}") if turn <= steps else "Done."

    return script


def actions(report):
    return [command["action"] for command in report["commands"]]


def assert_climbed(report, model):
    """The model was nudged, then refused, and then the turn was stopped."""
    first = {command["action"]: command["message"].rstrip(".") for command in reversed(report["commands"])}
    seen = model.requests[-1].text
    assert seen.index(first["nudge"]) < seen.index(first["block"])
    assert actions(report).index("block") < actions(report).index("stop")
    assert report["tool_calls"] <= 7
    assert report["refused_calls"] >= 2
