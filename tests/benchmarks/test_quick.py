"""The benchmarks still run. Nothing here depends on how long they take."""

import re
import subprocess
import sys

import pytest

from benchmarks import generated
from benchmarks.__main__ import NAMES
from benchmarks.traffic import Traffic, as_json, as_protobuf
from tests.support.parts import DAY, ROOT, program
from tripcoil.collector.otlp.decode import decode
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.streams.replay import replay


@pytest.mark.parametrize("runs", [generated.small_spans, generated.large_spans])
@pytest.mark.parametrize(("encoding", "encode"), [("protobuf", as_protobuf), ("json", as_json)])
def test_every_span_counts_once_though_runs_come_again(runs, encoding, encode):
    healthy, stuck = (run for run, _ in zip(runs(), range(2), strict=False))
    traffic = Traffic.of("twice", [healthy, stuck], 2 * (len(healthy) + len(stuck)))
    requests = (translate(decode(encode(batch), "traces", encoding), Policy(), None) for batch in traffic.batches(50))
    archive = replay(requests, CompiledPolicy(), None)
    reports = [archive.report(summary) for summary in archive.summaries()]
    found = sorted((each["model_calls"] + each["tool_calls"], bool(each["commands"])) for each in reports)
    assert found == sorted([(len(healthy), False), (len(stuck), True)] * 2)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_quick_run_gives_figures_for_each_of_todays_benchmarks():
    todays = NAMES[DAY % 3 :: 3]  # they take turns, to save time
    for part in ("java", "mvn", "go"):
        program(part, "the benchmarks run Apache Kafka and the OpenTelemetry Collector")
    command = [sys.executable, "-m", "benchmarks", "--quick", *todays]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^(\w+), at a load of .*\n +[\d,.]+ ", done.stdout, re.MULTILINE) == todays
