"""The book of writes knows whose a session id is, also from writes that were stored with no holder."""

from tripcoil.control.namesakes import for_the_book
from tripcoil.detectors.decisions.claims import claim_for
from tripcoil.detectors.gate import Call
from tripcoil.detectors.policy import Policy, Rulebook
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View


def refund(tenant, order):
    call = Call("s", tenant=tenant, tool="refund", risk=4)
    return claim_for(call, {"order": order}, Rulebook(Policy()).rules_for(""), 0.0, tenant)


def test_stored_writes_stay_their_tenants_when_another_claims_next():
    view, stored = View(open_database(None)), refund("acme", 1)
    stored.holder = ""
    view.shelf.decide(stored)
    claims = [refund("bolt", 1), refund("acme", 2)]
    assert [view.shelf.decide(for_the_book(view, claim)).rule for claim in claims] == ["", "risk.r4_limit"]
