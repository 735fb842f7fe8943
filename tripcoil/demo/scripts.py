"""What each agent of the demo would do if nothing stopped it."""

import random
from typing import Any

from msgspec import Struct

POLICY = """
version: demo
loops: {embeddings: null}   # the demo downloads nothing
workflows:
  support:
    budgets: {steps: 6}
    tools: {issue_refund: {risk: R4, approval: required}}
    fallback: escalate
services:
  payments: {tools: [charge_card], failures: 3, cooldown: 10m}
"""
HEALTHY_STEPS = 40
ENDLESS = 1000

_GOODS = ["toner", "pallets", "cabling", "catering", "licences", "freight", "repairs", "training", "signage", "fuel"]
_TOWNS = ["Leeds", "Porto", "Ghent", "Turin", "Malmö", "Graz", "Lille", "Brno", "Cork", "Tartu", "Basel", "Split"]


class Move(Struct):
    tool: str
    arguments: dict[str, Any]
    result: str
    fails: bool = False


class Script(Struct):
    session: str
    workflow: str
    task: str
    moves: list[Move]
    tenant: str = "acme"
    subscribed: bool = True


def broken_tool() -> Script:
    move = Move("fetch_invoice", {"id": "INV-7"}, "ledger shard 4 is not mounted", fails=True)
    return Script("invoice-inv-7", "billing", "Why was invoice INV-7 not paid?", [*_orders(2, 7), *[move] * ENDLESS])


def long_healthy_job() -> Script:
    return Script("month-end-close", "reconciliation", "Reconcile this month's orders.", _orders(HEALTHY_STEPS, 1))


def others() -> list[Script]:
    """One of each thing that an operator meets in the console."""
    hits = "1. Returns and exchanges  2. Shipping times  3. Gift cards  4. Contact us"
    wordings = ["refund policy for annual plans", "annual plan refund policy", "refund rules annual plan"]
    searches = [Move("search_kb", {"query": f"{wordings[n % 3]}{'?' * (n // 3)}"}, hits) for n in range(24)]
    refund = Move("issue_refund", {"order": "PO-2107", "amount": 480}, "refunded")
    charge = [Move("charge_card", {"order": f"PO-31{n}0"}, "503 Service Unavailable", fails=True) for n in range(5)]
    return [
        Script("research-311", "research", "Find the refund rules.", [*_orders(3, 2), *searches], "globex", False),
        Script("ticket-4812", "support", "Please refund order PO-2107.", [*_orders(2, 3), refund], "globex"),
        Script("ticket-4815", "support", "Where are all my orders?", _orders(12, 4), "initech"),
        Script("ticket-4816", "support", "Has my order shipped?", _orders(3, 5), "initech"),
        Script("renewals-eu", "billing", "Charge this week's renewals.", [*_orders(4, 6), *charge]),
    ]


def _orders(count: int, seed: int) -> list[Move]:
    chance = random.Random(seed)
    moves = []
    for number in chance.sample(range(1000, 9999), count):
        goods = " and ".join(chance.sample(_GOODS, 2))
        found = f"{goods} for the {chance.choice(_TOWNS)} office, {chance.uniform(40, 9000):.2f} EUR"
        moves.append(Move("read_order", {"id": f"PO-{number}"}, found))
    return moves
