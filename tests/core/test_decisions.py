from collections import Counter
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from tests.core.bench import START, compile_policy
from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.decisions import Override, Probe, Settle
from tripcoil.detectors.decisions.claims import claim_for
from tripcoil.detectors.decisions.state_machine import ClaimStateMachine
from tripcoil.detectors.session_key import SessionKey
from tripcoil.streams.store.claims import SqliteClaimStore
from tripcoil.streams.store.database import open_database

TOOLS = """{read: {risk: R1}, post: {risk: R3, duplicate_window: 15m}, refund: {risk: R4},
    mail: {risk: R3, approval: required, approval_ttl: 10m, target: [to]}}"""


class Clerk:
    def __init__(self, mode="enforce"):
        self.rules = compile_policy(f"mode: {mode}\nworkflows: {{w: {{tools: {TOOLS}}}}}").rules_for("w")
        self.machine, self.now, self.ids = ClaimStateMachine({}), START, map(str, count())

    def make(self, tool, arguments, session="s"):
        call = Call(session, "w", tool=tool, risk=self.rules.risk_of(tool, None))
        return claim_for(call, arguments, self.rules, self.now, next(self.ids))

    def claim(self, tool, outcome="committed", session="s", **arguments):
        """The rule that refused it, or None."""
        self.last = self.make(tool, arguments, session)
        self.ruling = self.machine.apply(self.last)
        if self.ruling.action is None and outcome:
            assert self.settle(outcome).action is None
        return self.ruling.rule or None

    def settle(self, outcome):
        return self.machine.apply(Settle(id=next(self.ids), at=self.now, claim=self.last.id, outcome=outcome))

    def override(self, kind, **fields):
        fields |= {"id": next(self.ids), "at": self.now, "author": "ana", "reason": "checked", "ttl_seconds": 3600}
        return self.machine.apply(Override(kind=kind, **fields))

    def answer(self, kind, approval=None):
        return self.override(kind, approval=approval or self.ruling.commands[0].evidence["approval"])


def test_a_repeat_within_the_window_does_not_run():
    clerk = Clerk()
    assert clerk.claim("post", a=1, b=2) is None
    assert clerk.claim("post", b=2, a=1) == "risk.duplicate"
    assert [clerk.claim("post", a=2), clerk.claim("post", session="other", a=1, b=2)] == [None, None]
    clerk.now += 901
    assert clerk.claim("post", a=1, b=2) is None


def test_only_a_sure_failure_is_granted_again():
    clerk = Clerk()
    assert [clerk.claim("refund", "failed"), clerk.claim("refund", None)] == [None, None]
    assert clerk.claim("refund") == "risk.duplicate"
    clerk.now += 20 * 86400
    assert clerk.claim("refund") == "risk.unknown_outcome"
    clerk.override("resolve", write=clerk.last.key, outcome="failed")
    assert clerk.claim("refund") is None


def test_an_approval_is_bound_to_its_arguments_used_once_and_expires():
    clerk = Clerk()
    assert clerk.claim("mail", to="a", body="hello") == "risk.approval"
    pause = clerk.ruling.commands[0]
    assert clerk.answer("approve").commands[0].releases == pause.id
    assert clerk.answer("reject").reason == "the action is already approved"
    assert clerk.claim("mail", to="a", body="something else") == "risk.approval"
    assert clerk.claim("mail", "failed", to="a", body="hello") is None
    assert clerk.claim("mail", to="a", body="hello") == "risk.approval"
    clerk.answer("approve")
    clerk.now += 3601
    assert clerk.claim("mail", to="a", body="hello") == "risk.approval"
    clerk.answer("reject")
    assert (clerk.claim("mail", to="a", body="hello"), clerk.ruling.action) == ("risk.approval", "block")


def test_a_target_makes_a_reworded_write_a_repeat():
    clerk = Clerk()
    clerk.claim("mail", to="a", body="hello")
    clerk.answer("approve")
    assert [clerk.claim("mail", to="a", body=body) for body in ("hello", "hi")] == [None, "risk.duplicate"]


def test_in_shadow_a_refusal_is_only_recorded():
    clerk = Clerk("shadow")
    assert [clerk.claim("refund"), clerk.claim("refund")] == [None, None]
    assert {(each.rule, each.shadow) for each in clerk.ruling.commands} == {
        ("risk.duplicate", True),
        ("risk.r4_limit", True),
    }


def test_one_caller_probes_until_its_lease_ends():
    book = ClaimStateMachine({})
    rulings = [book.apply(Probe(id=str(at), at=at, command="c", lease=30)).action for at in (0, 1, 29, 31)]
    assert rulings == [None, "pause", "pause", None]


@pytest.mark.parametrize(
    "fields",
    [{"kind": "kill"}, {"kind": "stop_all", "tenant": "a"}, {"kind": "kill", "tenant": "a", "workflow": "b"},
     {"kind": "raise_budget", "session": "s", "budgets": {"dollars": 1}}, {"kind": "resolve", "write": "k"}],
)  # fmt: skip
def test_an_override_that_could_do_more_than_was_meant_is_refused(fields):
    with pytest.raises(ValueError, match=fields["kind"]):
        Clerk().override(**fields)


ATTEMPTS = st.lists(
    st.tuples(
        st.sampled_from(["read", "post", "refund"]),
        st.sampled_from("st"),
        st.integers(0, 2),
        st.sampled_from(["committed", "failed", "unknown", None]),
    ),
    max_size=30,
)


@given(ATTEMPTS)
def test_no_write_without_a_key_none_twice_and_one_r4_action_a_session(attempts):
    clerk, may_have_happened = Clerk(), Counter()
    for tool, session, n, outcome in attempts:
        clerk.now += 1
        if tool == "read":
            assert clerk.make(tool, {"n": n}) is None
        elif clerk.claim(tool, outcome, session, n=n) is None:
            assert len(clerk.last.key) == 32
            may_have_happened[tool, session, n if tool == "post" else None] += outcome != "failed"
    assert set(may_have_happened.values()) <= {0, 1}


def test_an_override_allows_another_r4_action():
    clerk = Clerk()
    assert [clerk.claim("refund", n=1), clerk.claim("refund", n=2)] == [None, "risk.r4_limit"]
    clerk.override("raise_budget", session="s", budgets={"r4_actions": 1})
    assert [clerk.claim("refund", n=2), clerk.claim("refund", n=3)] == [None, "risk.r4_limit"]


def test_lifting_that_override_takes_the_action_back():
    clerk = Clerk()
    clerk.claim("refund", n=1)
    clerk.override("raise_budget", session="s", budgets={"r4_actions": 1})
    clerk.override("lift", command="1000")
    assert clerk.machine.apply(clerk.make("refund", {"n": 2})).action is None
    clerk.ids = map(str, count(1000))
    clerk.override("raise_budget", session="s", budgets={"r4_actions": 2})
    clerk.override("lift", command="1000")
    assert clerk.claim("refund", n=3) == "risk.r4_limit"


@given(ATTEMPTS)
def test_sqlite_rules_as_memory_does(attempts):
    in_memory, stored = Clerk(), Clerk()
    stored.machine = ClaimStateMachine(SqliteClaimStore(open_database(None)))
    for tool, session, n, outcome in attempts:
        tool = tool.replace("read", "mail")
        assert in_memory.claim(tool, outcome, session, n=n) == stored.claim(tool, outcome, session, n=n)


def in_format_1(claim):
    return structs.replace(claim, identity="text", user="", holder=claim.tenant)


@pytest.mark.parametrize("user", ["ann", "bob"])
def test_a_write_in_format_1_holds_for_whichever_user_made_it(user):
    clerk = Clerk()
    clerk.machine.apply(in_format_1(structs.replace(clerk.make("post", {"n": 1}), tenant="acme")))
    clerk.machine.apply(structs.replace(clerk.make("post", {"n": 2}), tenant="acme", user="ann"))
    assert (
        clerk.machine.apply(structs.replace(clerk.make("post", {"n": 1}), tenant="acme", user=user)).action == "block"
    )


def test_a_write_in_format_1_holds_against_any_object_that_it_may_have_been():
    clerk, store = Clerk(), SqliteClaimStore(open_database(None))
    store.decide(old := in_format_1(clerk.make("post", {"invoice": "Invoice 7"})))

    def ask(tool):
        claim = structs.replace(clerk.make(tool, {"invoice": {"__class__": "Invoice"}}), identity="objects")
        return store.decide(store.as_in_format_1(claim, has_target=False)).action

    store.decide(Settle(id="1", at=clerk.now, claim=old.id, outcome="committed"))
    assert [ask("refund"), ask("post"), ask("post")] == [None, "block", "block"]


@pytest.mark.parametrize(("session", "tenant"), [(" s ", ""), ("s\n", "acme"), ("s", "acme "), ("\xa0s", " acme")])
def test_claims_in_format_1_hold_under_an_id_or_a_tenant_with_whitespace(session, tenant):
    clerk, store = Clerk(), SqliteClaimStore(open_database(None))
    for tool in ("post", "refund"):
        store.decide(in_format_1(structs.replace(clerk.make(tool, {"n": 1}, session), tenant=tenant)))

    def ask(tool, n):
        claim = structs.replace(clerk.make(tool, {"n": n}), tenant=tenant.strip())
        return store.decide(store.as_in_format_1(claim, has_target=False)).action

    assert [ask("post", 1), ask("refund", 2), ask("post", 2)] == ["block", "pause", None]
    assert len(store.writes(SessionKey("s", tenant.strip()))) == 3


def test_a_retry_finds_its_write_after_two_applications_have_become_one_session():
    clerk = Clerk()

    def ask(named, workflow, n):
        claim = structs.replace(clerk.make("post", {"n": n}), workflow=workflow, named_workflow=named)
        return clerk.machine.apply(claim).action

    assert [ask("shop", "shop", 1), ask("bank", "bank", 2), ask("bank", "shop", 2)] == [None, None, "block"]
    assert ask("mail", "shop", 1) == "block"


def test_raises_of_the_r4_limit_add_up_and_are_lifted_one_by_one():
    clerk = Clerk()
    clerk.ids = map(str, count(1000))
    for more in (1, 2):
        clerk.override("raise_budget", session="s", budgets={"r4_actions": more})
    clerk.override("lift", command="1000")
    assert [clerk.claim("refund", n=n) for n in range(4)] == [None, None, None, "risk.r4_limit"]
