"""What a connected Guard's uploads cost its own process and the server, at one size and at ten times that."""

import time

import tripcoil
from benchmarks.measure import Row, cpu_seconds, metric
from tests.support.traffic import words

TURNS = 10  # in each session, of a model call and a tool call


def run(setup):
    for sessions in setup.size((200, 2000), (2,)):
        texts, steps = [words(40) for _ in range(TURNS * sessions)], 2 * TURNS * sessions
        alone, _ = cpu_to_play(tripcoil.Guard(), texts)
        with setup.server() as server:
            before = cpu_seconds(server)
            connected, closing = cpu_to_play(tripcoil.Guard(server.control), texts)
            theirs = cpu_seconds(server) - before
            assert metric(server, "tripcoil_steps_total") >= steps
        note = f"{alone / steps * 1e6:.0f} µs with no server; closing took {closing:.2f} s"
        yield Row(f"a step of {steps:,}, in all the agent's threads", connected / steps * 1e6, "µs", note)
        yield Row("the same step, in the server", theirs / steps * 1e6, "µs")


def cpu_to_play(guard, texts):
    """Also the seconds that the Guard needs at the end, to send what still waits."""
    read = guard.tool(lambda page: texts[page], name="read")

    def play(session, pages):
        with guard.session(session) as turn:
            for page in pages:
                with turn.model_call("gpt-4o-mini") as call:
                    call.record(input_tokens=1000, output_tokens=40, tools=["read"])
                read(page)

    with guard:
        play("warm-up", range(TURNS))
        began = time.process_time()
        for first in range(0, len(texts), TURNS):
            play(str(first), range(first, first + TURNS))
        played = time.monotonic()
    return time.process_time() - began, time.monotonic() - played
