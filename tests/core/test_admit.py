from fnmatch import fnmatchcase
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from tripcoil.control.in_flight import COUNTED_WITHIN, MAX_CALLS, RESERVED_FOR, SessionsInFlight
from tripcoil.detectors.budgets.ledger import Ledger, Totals
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.policy.schema import Tool, Workflow
from tripcoil.detectors.session.state import Counts
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary


class Checks:
    def __init__(self):
        self._sessions = SessionsInFlight()

    def at(self, now, **counts):
        summary = Summary("s", 0, 0, "", "", "", "", "", True, None, None, Counts(**counts), Ledger(), "")
        return self._sessions.of(SessionKey("s"), summary, now)

    def allow(self, call_id, dollars, kind=Kind.TOOL):
        calls, step = self.at(0), Step(kind, "", call_id, 0, 0, 0)
        calls.add(step, calls.reservations.add(Totals(cost_usd=dollars), ("turn",)))
        return step

    def reserved(self, now=0, **counts):
        return self.at(now, **counts).reservations.added_to(Ledger({"turn": Totals()})).accounts["turn"].cost_usd


def test_a_counted_call_frees_the_reported_reservation_first_and_then_the_oldest_of_its_kind():
    checks = Checks()
    checks.allow("model", 1, Kind.MODEL)
    *_, last = (checks.allow(str(dollars), dollars) for dollars in (2, 4, 8))
    checks.at(0).note_report(last, refused=False)
    assert [checks.reserved(tool_calls=n) for n in range(4)] == [15, 7, 5, 1]


def test_a_call_that_is_never_counted_is_freed_in_time():
    checks = Checks()
    checks.allow("denied", 1)
    checks.at(0).note_report(checks.allow("sent twice", 2), refused=False)
    assert [checks.reserved(now) for now in (1, COUNTED_WITHIN, RESERVED_FOR)] == [3, 1, 0]


def test_a_session_has_only_so_many_reservations():
    checks = Checks()
    for number in range(MAX_CALLS + 5):
        checks.allow(str(number), 1)
    assert checks.reserved() == MAX_CALLS


def refused_by_a_client(writes, name):
    globs = [glob for glob in writes if fnmatchcase(name, glob)]
    return writes[name] if name in writes else bool(globs) and writes[max(globs, key=len)]


def rules_of(broad, narrow=None):
    return CompiledPolicy(Policy(workflows={"*": Workflow(tools=broad), "w": Workflow(tools=narrow or {})})).rules_for(
        "w"
    )


tools = st.builds(Tool, risk=st.sampled_from([None, "R0", "R3"]), approval=st.sampled_from(["none", "required"]))
sections = st.dictionaries(
    st.sampled_from(["*", "a*", "*b", "ab*", "a?", "*bb", "a*b", "[ab]b*", "ab", "bb*"]), tools, max_size=4
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(sections, sections)
def test_a_client_that_goes_by_the_longest_glob_refuses_every_write_in_an_outage(broad, narrow):
    rules = rules_of(broad, narrow)
    for name in ("".join(each) for length in (1, 2, 3) for each in product("ab", repeat=length)):
        if rules.tool(name).approval == "required" or rules.tool(name).risk == "R3":
            assert refused_by_a_client(rules.refused_in_outage, name), name


def test_a_read_under_a_broad_write_still_runs_in_an_outage():
    rules = rules_of({"*": Tool(risk="R3"), "pay_*": Tool(approval="required"), "search_*": Tool(risk="R0")})
    assert not refused_by_a_client(rules.refused_in_outage, "search_web")
