"""Real frameworks' recorded exports give the same totals and halts in replay and on each server host."""

import json
import time

import pytest

from tests.support.parts import recorded
from tests.support.servers import HOSTS, replay, serving, tripcoil

TOTALS = ("model_calls", "tool_calls", "input_tokens", "output_tokens", "cost_usd")
HALTS = ("block", "pause", "stop")


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    # A server loads its encoder in the background, so only without one is the first step judged as replay judges it.
    with serving(tmp_path_factory.mktemp("agree"), host=request.param, policy="loops: {embeddings: null}") as server:
        yield server


def assert_agrees(server, expected, essence):
    deadline = time.monotonic() + 60
    while True:
        found = {session: (report := server.session(session)) and essence(report) for session in expected}
        wanted = {session: essence(report) for session, report in expected.items()}
        if found == wanted or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    assert found == wanted


def test_every_capture_sent_batch_by_batch_gives_the_same_counts_and_halts(server):
    files = []
    for path in sorted(recorded("data", "captures").glob("*/expected.json")):
        for name, truth in json.loads(path.read_text())["runs"].items():
            kinds = {"traces": path.with_name(f"{name}.otlp.jsonl"), "logs": path.with_name(f"{name}.logs.jsonl")}
            lines = {signal: iter(file.read_bytes().splitlines()) for signal, file in kinds.items() if file.exists()}
            files += [kinds[signal] for signal in lines]
            for sent in truth["requests"]:
                if (signal := sent["path"].removeprefix("/v1/")) in lines:
                    server.export(next(lines[signal]), signal)
            assert not any(map(list, lines.values()))
    expected = replay("--policy", server.policy_file, *files)
    assert len(expected) >= 60

    def essence(report):
        halts = [(each["action"], each["tool"]) for each in report["commands"] if each["action"] in HALTS]
        return [report[key] for key in TOTALS], halts

    assert_agrees(server, expected, essence)

    doctor = tripcoil("doctor", "--json", "--url", server.control, env=server.env)
    assert json.loads(doctor.stdout.splitlines()[0])["recognised"], doctor.stderr
