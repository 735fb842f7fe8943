import json
from contextlib import ExitStack

import pytest

from tests.otlp import requests
from tests.support.parts import eventually
from tests.support.servers import HOSTS
from tests.telemetry import day
from tests.telemetry.fleet import Fleet


def scrubbed_request():
    """One MCP request, which makes no session and adds to no total."""
    call = requests.span(1, {"mcp.method.name": "tools/call", "session.id": "[REDACTED]"})
    return json.loads(requests.as_json(requests.traces(call)).replace(b"billing", b"scrubbed"))


@pytest.fixture(scope="package", params=HOSTS)
def fleet(request, tmp_path_factory):
    with ExitStack() as stack:
        made = Fleet(stack, tmp_path_factory.mktemp("fleet"), request.param)
        made.day = day.live(made)
        made.collector.export(scrubbed_request())
        eventually(lambda: made.total("deliveries_total", to="webhook", result="sent") >= 3)
        yield made
