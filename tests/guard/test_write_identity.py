"""A write is known by its whole value, and an approval covers only what its approver saw."""

import collections
import dataclasses
import datetime
import decimal
import email.message
import enum
import functools
import json
import math
import sqlite3
import threading
import tracemalloc
import types
import uuid
import zoneinfo
from unittest.mock import MagicMock

import httpx
import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import orm

import tripcoil
from tests.guard.support import refusal
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.content.masking import MASK, mask_secrets
from tripcoil.detectors.decisions.claims import exact_signature
from tripcoil.guard import retained
from tripcoil.guard.values import read_arguments

APPROVED = "{tools: {pay: {risk: R3, approval: required}}}"


class Invoice:
    def __init__(self, amount):
        self._amount = amount

    def __repr__(self):
        return "Invoice 7"


class Slotted:
    __slots__ = ("__amount", "unset")

    def __init__(self, amount):
        self.__amount = amount


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr
    _hidden: int = 0


class Point(msgspec.Struct):
    x: int


class Base(orm.DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "rows"
    id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)

    def __repr__(self):
        return "<Row>"


def committed_row(n):
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    OPEN_SESSIONS.append(session := orm.Session(engine))
    session.add(row := Row(id=n))
    session.commit()  # which empties the row's attributes
    return row


def with_back_reference(n):
    order = {"id": n, "lines": []}
    order["lines"].append({"order": order})
    return order


def with_private(n):
    login = Login(password="x")
    login._hidden = n
    return login


OPEN_SESSIONS = []
Colour = enum.Enum("Colour", "RED GREEN BLUE")
VALUES = {
    "many rows": lambda n: [{"id": row, "amount": n / 2 if row == 50 else 1.0} for row in range(100)],
    "many floats": lambda n: [0.5] * 100 + [[math.nan, math.inf, None][n]],
    "a list and its text": lambda n: [[1] * 64, str([1] * 64).replace(" ", ""), ["1"] * 64][n],
    "many rows in an order": lambda n: [{}] * 64 + [collections.OrderedDict.fromkeys(["ab", "ba", "a"][n])],
    "private field": Invoice,
    "slots": Slotted,
    "ORM row": committed_row,
    "data frame": lambda n: pd.DataFrame({"a": [n if row == 50 else 0 for row in range(100)], "b": "x"}),
    "series": lambda n: pd.Series([0] * 50 + [n] + [0] * 50),
    "timestamp": lambda n: pd.Timestamp(n),
    "long array": lambda n: np.insert(np.zeros(20_000), 9000, n),
    "secret": lambda n: Login(password=f"hunter{n}"),
    "private attribute": with_private,
    "request": lambda n: httpx.Request("POST", "http://127.0.0.1/pay", json={"amount": n}),
    "back-reference": with_back_reference,
    "class": lambda n: dataclasses.make_dataclass(f"Kind{n}", ["id"])(1),
    "not a number": lambda n: [float("nan"), float("inf"), None][n],
    "key": lambda n: [{1: "a"}, {"1": "a"}, {(1,): "a"}][n],
    "decimal": lambda n: decimal.Decimal(10**40 + n),
    "bytes": lambda n: bytes(10_000) + bytes([n]),
    "set": lambda n: {"a", "b", n},
    "deque": lambda n: collections.deque([Invoice(n)]),
    "enum": lambda n: Colour(n + 1),
    "struct": Point,
    "namespace": lambda n: types.SimpleNamespace(at=datetime.date(2027, 1, n + 1)),
    "exception": lambda n: KeyError(n),
}


@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_different_values_each_run_and_equal_ones_run_once(rehearse, make):
    guard, _ = rehearse()
    ran = []
    write = guard.tool(lambda value: ran.append(1) or len(ran), name="write", risk="R3")
    with guard.session("s"):
        assert [write(make(n)) for n in (0, 0, 1, 1, 2)] == [1, 1, 2, 2, 3]


@pytest.mark.parametrize(
    "make",
    [threading.Lock, object, MagicMock, lambda: iter(each for each in "a"), lambda: sqlite3.connect(":memory:"),
     lambda: (lambda: 1), lambda: httpx.Request("POST", "http://127.0.0.1/", content=(b"x" for _ in "a"))],
)  # fmt: skip
def test_what_cannot_be_read_is_never_taken_for_an_earlier_write_and_cannot_be_approved(rehearse, make, caplog):
    guard, _ = rehearse(APPROVED)
    ran = []
    write = guard.tool(lambda value: ran.append(1) or "ok", name="write", risk="R3")
    pay = guard.tool(lambda value: ran.append(1), name="pay")
    with guard.session("s"):
        assert [write(make()) for _ in range(2)] == ["ok"] * 2
        refused = refusal(pay, make())
    assert caplog.text.count("'write' has an argument that cannot be read") == 1
    assert (type(refused), "cannot be read exactly" in str(refused), len(ran)) == (tripcoil.Blocked, True, 2)


def test_a_target_tells_repeats_apart_beside_an_argument_that_cannot_be_read(rehearse):
    guard, _ = rehearse("{tools: {send: {risk: R3, target: [to]}}}")
    send = guard.tool(lambda connection, to: "sent", name="send")
    with guard.session("s"), sqlite3.connect(":memory:") as connection:
        assert send(connection, "ann") == "sent"
        assert refusal(send, connection, "ann").command.rule == "risk.duplicate"


def test_a_tool_that_changes_its_argument_is_still_one_write(rehearse):
    guard, _ = rehearse()
    ran = []
    write = guard.tool(lambda lines: ran.append(lines.pop()), name="write", risk="R3")
    with guard.session("s"):
        write([1, 2]), write([1, 2]), write([1])
    assert ran == [2, 1]


def test_a_long_list_is_read_before_the_tool_runs_and_an_approver_sees_it_masked(rehearse):
    guard, _ = rehearse(APPROVED)
    ran = []
    write = guard.tool(lambda rows: ran.append(rows.pop()), name="write", risk="R3")
    with guard.session("s"):
        write([0.5] * 100), write([0.5] * 100)
    assert ran == [0.5]
    rows = read_arguments({"rows": [{"n": 1.0, "password": "hunter2"}] * 64}, is_write=True).value
    assert mask_secrets(rows) == {"rows": [{"n": 1, "password": MASK}] * 64}


def test_the_order_of_keys_does_not_matter_in_arguments_too_many_for_a_signature():
    one, other = ({"rows": [row] * 25_000} for row in ({"a": 1, "b": 2}, {"b": 2, "a": 1}))
    assert exact_signature("load", one) == exact_signature("load", other) != exact_signature("load", one | {"c": 3})


def test_a_method_is_a_write_of_its_own_object(rehearse):
    guard, _ = rehearse()
    closed = []

    class Account:
        def __init__(self):
            self.id, self.lock, self.log = uuid.uuid4(), threading.Lock(), []

        @guard.tool(risk="R3")
        def close(self):
            closed.append(self.id)
            self.log.append("closed")
            return "ok"

    accounts = [Account() for _ in range(30)]
    with guard.session("s"):
        assert {account.close() for account in [*accounts, accounts[-1]]} == {"ok"}
        accounts[-1].id = uuid.uuid4()  # another account, or only a new name: it cannot be known
        assert refusal(accounts[-1].close).command.rule == "risk.duplicate"
    assert len(set(closed)) == len(closed) == 30


def test_an_approval_binds_the_value_that_was_staged(rehearse):
    guard, _ = rehearse(APPROVED)
    paid, invoice = [], Invoice(10)
    pay = guard.tool(lambda invoice: paid.append(invoice._amount), name="pay")
    with guard.session("s"):
        guard.override("approve", approval=refusal(pay, invoice).approval)
        invoice._amount = 99_999
        assert isinstance(refusal(pay, invoice), tripcoil.Paused)
        pay(Invoice(10))
    assert paid == [10]


def test_an_approval_binds_the_object_of_a_method(rehearse):
    guard, _ = rehearse(APPROVED)
    paid = []

    class Bill:
        def __init__(self):
            self.lock, self.invoice = threading.Lock(), Invoice(10)
            self.invoice.lock = threading.Lock()

        @guard.tool
        def pay(self):
            paid.append(self.invoice._amount)

    with guard.session("s"):
        guard.override("approve", approval=refusal((bill := Bill()).pay).approval)
        bill.invoice._amount = 99_999
        assert isinstance(refusal(bill.pay), tripcoil.Paused)
        Bill().pay()  # as a later request would make it again
    assert paid == [10]


def test_what_is_too_long_to_show_cannot_be_approved(rehearse):
    guard, _ = rehearse(APPROVED)
    pay = guard.tool(lambda note: "paid", name="pay")
    with guard.session("s"):
        assert isinstance(refusal(pay, "word " * 40_000), tripcoil.Paused)
        assert "over 256 KiB" in str(refusal(pay, "word " * 60_000))


@pytest.mark.parametrize("around", ["[%s]", '{"a": %s}'])
def test_what_is_too_deep_to_show_cannot_be_approved(rehearse, around):
    guard, _ = rehearse(APPROVED)
    pay = guard.tool(lambda note: "paid", name="pay")
    before, after = around.split("%s")
    with guard.session("s"):
        refused = refusal(pay, json.loads(f"{before * 700}1{after * 700}"))
    assert "cannot be approved" in refused.command.reason


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=4),
)


@given(JSON)
def test_json_keeps_the_signature_that_other_clients_and_stored_claims_give_it(value):
    read = read_arguments({"a": value}, is_write=True)
    assert (read.identity, call_signature("t", read.value)) == ("json", call_signature("t", {"a": value}))


def test_a_second_call_with_an_array_after_a_stop_is_stopped_too(rehearse):
    guard, _ = rehearse()
    plot = guard.tool(lambda data, bins=[1]: None, name="plot")
    with guard.session("s"):
        guard.override("kill", session="s")
        stops = [refusal(plot, make(n), [np.ones(2)]) for make in (np.ones, VALUES["data frame"]) for n in (2, 2, 3)]
    assert {type(stop) for stop in stops} == {tripcoil.Stopped}
    assert len(stops[-1].staged) == 4


@pytest.mark.parametrize("risk", ["R1", "R3"])
def test_a_huge_or_endless_value_is_read_in_bounded_memory(rehearse, risk):
    guard, _ = rehearse()
    echo, array = guard.tool(lambda value: value, name="echo", risk=risk), np.ones(25_000_000 // 8)
    tracemalloc.start()
    with guard.session("s"):
        echo(MagicMock()), echo([{"a": MagicMock()}]), echo(array)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * array.nbytes


def test_kept_arguments_and_results_are_bounded_in_bytes(rehearse, monkeypatch):
    monkeypatch.setattr(retained, "MAX_BYTES", 1 << 20)
    guard, _ = rehearse("{tools: {read: {fallback: {cached: 1h}}}}")
    write = guard.tool(lambda text: text * 2, name="write", risk="R3")
    read, undone = guard.tool(lambda n: bytes(200_000), name="read"), []
    book = guard.tool(lambda room: room, name="book", risk="R3", compensate=lambda effect: undone.append(effect.result))
    with guard.session("first") as first:
        write("a"), book(7), read(0)
        tracemalloc.start()
        for number in range(60):
            with guard.session(f"s{number}"):
                write(str(number) * 100_000), read(number)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert "already committed" in str(refusal(write, "a"))  # its result is gone, so it is refused aloud
        first.compensate()
    assert (held < 3 << 20, undone) == (True, [7])


def mail(to):
    message = email.message.EmailMessage()
    message["To"] = to
    message.set_content("Hello.")
    return message


@pytest.mark.parametrize(
    "make",
    [
        lambda n: datetime.datetime(2027, 1, 1, tzinfo=zoneinfo.ZoneInfo(["Europe/Paris", "Africa/Lagos"][n])),
        lambda n: datetime.datetime(2027, 10, 31, 2, 30, fold=n),
        lambda n: collections.OrderedDict([("a", 1), ("b", 2)][:: 1 - 2 * n]),
        lambda n: mail(f"user{n}@example.com"),
    ],
)
def test_values_of_the_standard_library_are_told_apart_and_known_again(make):
    guard, ran = tripcoil.Guard(), []
    write = guard.tool(lambda value: ran.append(value) or len(ran), name="write", risk="R3")
    with guard.session("s"):
        assert [write(make(n)) for n in (0, 1, 1)] == [1, 2, 2]


class Locker:
    def __init__(self, number):
        self.number = number

    def open(self):
        return [self.number]

    __call__ = open


@pytest.mark.parametrize(
    "bind", [lambda n: Locker(n).open, Locker, lambda n: functools.partial(Locker.open, Locker(n))]
)
def test_what_a_tool_is_bound_to_is_part_of_its_write(bind):
    guard = tripcoil.Guard()
    first, second = (guard.tool(bind(n), name="open", risk="R3") for n in (1, 2))
    with guard.session("s"):
        assert (first(), (result := second())) == ([1], [2])
        assert second() is result


def test_the_result_of_one_closure_does_not_answer_for_another():
    guard = tripcoil.Guard()

    def closer(account):
        return guard.tool(lambda: account, name="close", risk="R3")

    with guard.session("s"):
        assert (closer("ann")(), closer("ann")()) == ("ann", "ann")
        assert refusal(closer("bob")).command.rule == "risk.duplicate"


def test_a_counter_in_an_object_with_slots_does_not_make_a_repeat_new():
    guard = tripcoil.Guard()

    @dataclasses.dataclass(slots=True)
    class Mailer:
        sent: int = 0

        @guard.tool(risk="R3")
        def send(self):
            self.sent += 1
            return self.sent

    with guard.session("s"):
        assert [mailer.send() for mailer in [Mailer()] * 3] == [1, 1, 1]


def test_a_view_or_a_closure_weighs_what_it_keeps_alive():
    data = np.zeros(1 << 20, "u1")
    assert all(1 << 20 < retained.size_of(each) < 2 << 20 for each in (data[:2], lambda: data, lambda kept=data: 0))
