"""Plays cells against a real server."""

from contextlib import suppress
from urllib.parse import quote

from tests.frameworks.matrix.play import play
from tests.frameworks.matrix.verdict import BY_THE_CLOCK, faults
from tests.support.parts import eventually
from tests.support.servers import serving

TOKEN = "agent-token-for-tests"


def faults_live(setup, cells, folder, patience=60, unchecked=BY_THE_CLOCK):
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=" + quote(f"Bearer {TOKEN}"), "TRIPCOIL_AGENT_TOKEN": TOKEN}
    with serving(folder, env={} if setup.is_program else {"TRIPCOIL_AGENT_TOKEN": TOKEN}) as server:
        control = server.control if any(cell.guarded for cell in cells) else None
        truths, _ = play(setup, cells, server.otlp_http, control, env)

        def found():
            listed = [each["session"] for each in server.as_operator("/v1/sessions?limit=200")["sessions"]]
            reports = {name: report for name in listed if (report := server.session(name))}
            return faults(setup, truths, reports, unchecked=unchecked)

        with suppress(AssertionError):  # the last steps may still be on their way
            eventually(lambda: not found(), timeout=patience)
        return found()
