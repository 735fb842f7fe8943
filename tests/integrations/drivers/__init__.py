"""One module for each framework. Its `App` builds a guarded agent the way that a user would, and runs it.

App(guard, url, tools, session, helper=tools of a sub-agent named "helper")
app.run(prompt, stream=False) and app.resume() give an Ending. `instrument(provider)` turns the stock tracing on,
and `particular(stage)` tests what the other frameworks have no match for.
"""

from dataclasses import dataclass, field

import tripcoil

MODEL = "gpt-4o"


@dataclass
class Ending:
    kind: str  # done, stopped or paused
    text: str | None = None
    rule: str | None = None
    messages: list = field(default_factory=list)


def stop_of(run):
    try:
        run()
    except tripcoil.Stopped as stop:
        return stop
    raise AssertionError("the run ended as a success")


def stopped(stop: tripcoil.Stopped):
    return Ending("stopped", stop.answer, stop.command.rule, stop.messages)
