from datetime import date, timedelta

from hypothesis import given
from hypothesis import strategies as st

from tests.core.bench import Bench, said
from tripcoil.detectors.breaker import Breaker, BreakerEvent, Phase
from tripcoil.detectors.fleet import daily, routing
from tripcoil.detectors.fleet.services import ServiceCall, ServiceHealth, add_call, probe_lease
from tripcoil.detectors.session import judge
from tripcoil.detectors.step import Kind
from tripcoil.streams.stages.fleet import FleetStage

DOWN, BAD_ARGUMENTS, LIMITED = "503 Service Unavailable", "400 Bad Request: invalid id", "429 Too Many Requests"
LEGAL = {("closed", "open"), ("open", "half_open"), ("half_open", "open"), ("half_open", "closed")}


class Payments(Bench):
    def __init__(self):
        super().__init__(rest="services: {payments: {tools: [charge]}}")
        self.health = ServiceHealth()

    def call(self, error=None, wait=0):
        self.now += wait
        return add_call(self.health, ServiceCall("payments", self.tool_step("charge", error=error)), self.compiled)


@given(st.lists(st.sampled_from(BreakerEvent), max_size=60))
def test_only_legal_transitions_occur(events):
    breaker = Breaker()
    for now, event in enumerate(events):
        before = breaker.phase
        breaker.on(event, now, 30)
        assert breaker.phase == before or (before, breaker.phase) in LEGAL or event is BreakerEvent.RESET
        assert breaker.phase is not Phase.OPEN or 30 <= breaker.until - breaker.since <= 30 * 32


@given(
    st.lists(st.tuples(st.sampled_from([None, DOWN, DOWN, LIMITED, BAD_ARGUMENTS]), st.integers(0, 25)), max_size=60)
)
def test_exactly_one_pause_stands_while_the_breaker_is_open(calls):
    service, standing = Payments(), set()
    for error, wait in calls:
        for command in service.call(error, wait):
            standing ^= {command.releases or command.id}
        assert len(standing) == (service.health.breaker.phase is Phase.OPEN)


def test_an_outage_is_one_incident_with_a_growing_cooldown():
    service = Payments()
    assert [service.call(DOWN) for _ in range(4)] == [[]] * 4
    (first,) = service.call(DOWN)
    assert (first.evidence["failures"], first.evidence["error_class"]) == (5, "unavailable")
    assert DOWN in first.evidence["last_error"]
    assert (probe_lease(first, service.now + 29), probe_lease(first, service.now + 30)) == (None, 30)
    assert service.call() == []  # began before the cooldown ended
    second, lifted = service.call(DOWN, wait=30)
    assert (lifted.releases, second.evidence["cooldown"]) == (first.id, 60)
    assert second.evidence["incident"] == first.evidence["incident"]
    assert [command.releases for command in service.call(wait=60)] == [second.id]
    assert service.call(DOWN) == []  # the old failures are forgotten


def test_what_opens_nothing():
    for calls in [
        [(BAD_ARGUMENTS, 0)] * 9,
        [(LIMITED, 0)] * 9,
        [(DOWN, 20)] * 9,
        [(None, 0), (None, 0), (DOWN, 0)] * 9,
    ]:
        service = Payments()
        assert not any(service.call(*call) for call in calls)


def spend(bench, cost):
    judgement = judge(bench.session, bench.step(Kind.MODEL, "m", cost_usd=cost, tenant="acme"), bench.compiled)
    return [record for _, record in routing.records_for(bench.session, judgement, bench.compiled)]


CAP = "tenants: {'*': {daily_cost_usd: {soft: 2, hard: 3}}}"


def test_a_daily_cap_sums_sessions_and_ends_at_midnight():
    state, drawn = None, []
    for name in "abcde":
        bench = Bench(rest=CAP, session=name)
        state, commands = routing.apply(state, *spend(bench, 1.0), bench.compiled)
        drawn.append(commands)
    assert list(map(said, drawn)) == [
        [],
        [],
        ["degrade tenant tenant.daily_cost_usd"],
        ["stop tenant tenant.daily_cost_usd"],
        [],
    ]
    assert drawn[3][0].expires_at.isoformat() == "2027-01-16T00:00:00+00:00"
    bench.now += daily.DAY
    state, commands = routing.apply(state, *spend(bench, 1.0), bench.compiled)
    assert (commands, state.cost_usd) == ([], 1.0)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 9), st.integers(0, 3)), max_size=30))
def test_usage_that_is_sent_again_adds_nothing(calls):
    benches, state, sent = [Bench(rest=CAP, session=str(n)) for n in range(6)], daily.DailySpend(), []
    for which, cost, redone in calls:
        sent += spend(benches[which], float(cost))
        for usage in [sent[-1], *sent[len(sent) - redone :]] if redone <= len(sent) else sent[-1:]:
            daily.add_usage(state, usage, benches[0].compiled)
    assert state.cost_usd == sum(cost for _, cost, _ in calls)


def test_a_session_that_the_payer_forgot_is_not_counted_twice(monkeypatch):
    monkeypatch.setattr(daily, "MAX_SESSIONS", 2)
    benches, state = [Bench(rest=CAP, session=name) for name in "abcd"], daily.DailySpend()
    for bench in benches * 3:
        daily.add_usage(state, *spend(bench, 1.0), bench.compiled)
    assert (state.cost_usd, len(state.sessions)) == (12, 2)


def test_a_monthly_cap_sums_the_days_of_one_calendar_month_and_stops_once():
    state, drawn = None, {}
    for day in (0, 1, 15, 16, 17, 18):  # from the 15th of January
        bench = Bench(rest="tenants: {acme: {monthly_cost_usd: {soft: 1.5, hard: 2.5}, daily_cost_usd: 2}}")
        bench.now += day * daily.DAY
        state, commands = routing.apply(state, *spend(bench, 1.0), bench.compiled)
        if commands:
            drawn[day] = *said(commands), f"{commands[0].expires_at:%m-%d %H}"
        assert FleetStage(bench.compiled).due(state) > daily.month_of(state.day).stop * daily.DAY
    assert drawn == {
        1: ("degrade tenant tenant.monthly_cost_usd", "02-01 00"),
        15: ("stop tenant tenant.monthly_cost_usd", "02-01 00"),
        18: ("degrade tenant tenant.monthly_cost_usd", "03-01 00"),
    }


@given(st.integers(0, 40_000))
def test_a_days_month_is_the_calendars(day):
    days = daily.month_of(day)
    first, after = (date(1970, 1, 1) + timedelta(each) for each in (days.start, days.stop))
    assert day in days and (first.day, after.day) == (1, 1) and len(days) <= 31
