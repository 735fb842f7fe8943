"""The rule for who shares a session, and the spelling of ids."""

import base64
import random
import uuid

import pytest

from tripcoil.detectors.session_key import MAX_NAME, SessionKey, clean_name, conflict, is_random, plain_id, resolve


@pytest.mark.parametrize(
    ("given", "spelt"), [(17, "17"), (17.0, "17"), (" 17\n", "17"), ("会話-ü", "会話-ü"), ("a\ud800", "a?"), (None, "")]
)
def test_an_id_has_one_spelling(given, spelt):
    assert clean_name(given) == spelt


@pytest.mark.parametrize("length", [200, 201, 512, 513, 100_000])
def test_long_ids_stay_distinct_and_are_cut_only_once(length):
    first, second = (clean_name("ü " * (length // 2 - 1) + end.rjust(2 + length % 2, "x")) for end in "ab")
    assert (len(first), clean_name(first)) == (min(length, MAX_NAME), first)
    assert first != second


def test_generated_ids_are_random_and_counted_ones_are_not():
    chance = random.Random(1)
    for _ in range(2000):
        raw = chance.randbytes(16)
        ids = [str(uuid.UUID(bytes=raw)), raw[:8].hex(), f"thread_{base64.urlsafe_b64encode(raw).decode()}"]
        assert all(map(is_random, [*ids, base64.b32encode(raw).decode()])), ids
    counted = ["17", "supportTicket12345", "TICKET-2027-000017", "customer-support-chat-17", "会話" * 9]
    assert not any(map(is_random, [*counted, "1798905600", str(uuid.UUID(int=17))]))


@pytest.mark.parametrize(
    ("first", "second", "apart"),
    [
        (("shop", "shop"), ("bank", "bank"), True),
        (("shop", ""), ("bank", ""), True),
        (("shop", "shop"), ("support", "bank"), True),
        (("support", "shop"), ("support", "bank"), False),
        (("triage", "shop"), ("refunds", "shop"), False),
        (("shop", "shop"), ("support", ""), False),
        (("shop", "shop"), ("", ""), False),
    ],
)
def test_which_workflows_and_services_are_different_applications(first, second, apart):
    for one, other in [(first, second), (second, first)]:
        assert bool(conflict(SessionKey("17", "", "", *one), SessionKey("17", "", "", *other))) == apart
        assert not conflict(SessionKey("3f2b8c1e9a7d4e60", "", "", *one), SessionKey("", "", "", *other))


@pytest.mark.parametrize("seed", range(20))
def test_each_key_has_a_session_of_its_own_in_any_order(seed):
    keys = [SessionKey("17", tenant, user, flow) for tenant in "ab" for user in "abc" for flow in "ab"]
    random.Random(seed).shuffle(keys)
    owners = {}
    for key in keys * 2:
        name = "".join(resolve(key, lambda parts: owners.get("".join(parts))))
        assert owners.setdefault(name, key) is key
        assert name in key.names()
        assert plain_id(name, key.tenant, owners.get) == "17"
    assert len(owners) == len(keys)
