"""A server that is sent real exports, request by request, agrees with replay."""

import json
import re
from contextlib import suppress

import pytest

from tests.support.parts import eventually, recorded
from tests.support.servers import replay, serving, tripcoil

pytestmark = pytest.mark.slow
COUNTS = ("model_calls", "tool_calls", "input_tokens", "output_tokens")


def outcome(report):
    halts = [(each["action"], each["tool"]) for each in report["commands"] if each["action"] in ("block", "stop")]
    return [report[key] for key in COUNTS], halts


def latest_time(request):
    return max(map(int, re.findall(rb'"(?:endTime|observedTime)UnixNano": ?"?(\d+)', request[1])))


@pytest.mark.parametrize("host", ["embedded", "kafka"])
def test_the_captures_give_the_same_counts_and_halts(host, tmp_path):
    files = sorted(recorded("data", "captures").glob("*/*.jsonl"))
    expected = {session: outcome(report) for session, report in replay(*files).items()}
    requests = [
        ("logs" if ".logs." in path.name else "traces", line)
        for path in files
        for line in path.read_bytes().splitlines()
    ]
    with serving(tmp_path, host=host) as server:
        for signal, body in sorted(requests, key=latest_time):
            server.export(body, signal)

        def outcomes():
            return {session: (report := server.session(session)) and outcome(report) for session in expected}

        with suppress(AssertionError):  # the comparison below says what differs
            eventually(lambda: outcomes() == expected)
        assert outcomes() == expected

        done = tripcoil("doctor", "--json", "--url", server.control, env=server.env)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout.splitlines()[0])["recognised"]
