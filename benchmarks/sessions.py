"""Whether the embedded server's cost for a span grows with the number of live sessions, or with a run's length."""

from statistics import mean

import psutil

from benchmarks.measure import BATCH, Row, cpu_to_take, metric, over_http
from benchmarks.traffic import AN_EXPORT
from tests.support import flood

TURNS = 3
NO_BACKSTOPS = 'workflows: {"*": {budgets: {steps: 1e9, cost_usd: 1e9}}}\n'
LONG_RUNS, WINDOW = 5, 10  # runs, and the exports of each that are timed


def run(setup):
    few, many = setup.size((1000, 100_000), (250, 500))
    yield from crowded(setup, few, many)
    yield from long_runs(setup, setup.size(10_000, 240))


def crowded(setup, few, many):
    """Each request holds one turn of 256 sessions, which is the dearest way to fill it. First turns do not count."""
    groups = [range(first, first + few) for first in range(0, many, few)]
    among_few, among_many = [], []
    with setup.server() as small, setup.server() as large:
        for sessions in groups:
            cpu_for_a_span(large, sessions)
        for number, sessions in enumerate(groups * (TURNS - 1)):
            among_many.append(cpu_for_a_span(large, sessions))
            if number % 10 == 0 and number < len(groups):  # in between, so that both meet the same machine
                among_few += [cpu_for_a_span(small, sessions) for _ in range(TURNS)][1:]
        assert metric(large, "tripcoil_steps_total") == many * TURNS * 2
        yield Row(f"a span, among {few:,} live sessions", mean(among_few), "µs")
        yield Row(f"a span, among {many:,}", mean(among_many), "µs", f"{mean(among_many) / mean(among_few):.2f}x")
        disk = sum(file.stat().st_size for file in large.data_dir.iterdir())
        memory = psutil.Process(large.process.pid).memory_info().rss
        yield Row(f"memory with {many:,}", memory / 1e6, "MB", f"and {disk / many / 1e3:.1f} KB on disk for each")


def cpu_for_a_span(server, sessions):
    """In µs, when each of the sessions takes a turn of two spans."""
    bodies = (flood.request(sessions[first : first + BATCH // 2]) for first in range(0, len(sessions), BATCH // 2))
    with over_http(server.otlp_http) as send:
        return cpu_to_take(server, send, bodies) / (2 * len(sessions)) * 1e6


def long_runs(setup, steps):
    def export(sessions):
        return cpu_to_take(server, send, [flood.request([each] * (AN_EXPORT // 2)) for each in sessions])

    old, young = range(LONG_RUNS), range(LONG_RUNS, 2 * LONG_RUNS)
    with setup.server(policy=NO_BACKSTOPS) as server, over_http(server.otlp_http) as send:
        for sessions, middle in [(old, steps), (young, 100)]:
            for _ in range(middle // AN_EXPORT - WINDOW // 2):
                export(sessions)
        late, early = map(sum, zip(*[(export(old), export(young)) for _ in range(WINDOW)], strict=True))
    spans = LONG_RUNS * WINDOW * AN_EXPORT
    yield Row(f"a run's 100th step, in exports of {AN_EXPORT}", early / spans * 1e6, "µs")
    yield Row(f"its {steps:,}th", late / spans * 1e6, "µs", f"{late / early:.2f}x")
