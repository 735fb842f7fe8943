"""Plays cells through `tripcoil gateway`, with no adapter, and with or without the traces."""

from contextlib import contextmanager, suppress

from tests.frameworks import stories
from tests.frameworks.matrix import recording
from tests.frameworks.matrix.play import play
from tests.frameworks.matrix.setups import EXAMPLE
from tests.frameworks.matrix.verdict import BY_THE_CLOCK, faults
from tests.gateway.parts import gateway_process, in_place_of
from tests.support.parts import eventually
from tests.support.servers import serving
from tripcoil.detectors.command import MARKER
from tripcoil.gateway.identity import Identity


def faults_through_gateway(setup, cells, folder, traced=False, patience=60):
    with serving(folder) as server, recording.receiving() as (nowhere, _):

        @contextmanager
        def through(model):
            with gateway_process(model.url, "--url", server.control) as gateway:
                yield in_place_of(model, gateway.url)

        truths, model = play(setup, cells, server.otlp_http if traced else nowhere, through=through)
        truths.get(EXAMPLE, {}).pop("ending", None)  # it prints what it likes
        for truth in truths.values():
            if "ReAct failed to produce final outputs" in truth.get("ending", ""):  # how DSPy takes a stop
                truth["ending"] = MARKER
        for request in reversed(model.requests):
            if request.reply.calls and not traced:  # only traces name a session after its ticket
                sender = Identity.of(request.headers)
                session = sender.session or sender.trace or f"call:{request.reply.calls[0].id}"
                truths[stories.ticket_of(request) or EXAMPLE]["session"] = session

        def found():
            listed = [each["session"] for each in server.as_operator("/v1/sessions?limit=200")["sessions"]]
            reports = {name: report for name in listed if (report := server.session(name))}
            return faults(setup, truths, reports, stopped=MARKER, unchecked=BY_THE_CLOCK)

        with suppress(AssertionError):  # the last steps may still be on their way
            eventually(lambda: not found(), timeout=patience)
        return found()
