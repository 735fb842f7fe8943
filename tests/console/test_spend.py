"""Spend for finance, and what halts saved."""

import csv
import io
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from aiohttp.test_utils import make_mocked_request

import tripcoil
from tests.console.fleet import cli, read
from tests.console.test_store import update
from tests.support.parts import eventually
from tests.support.traffic import unique
from tripcoil.collector.errors import Malformed
from tripcoil.control import reports
from tripcoil.detectors.units import parse_time
from tripcoil.streams.history import Spend
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View

JANUARY_31 = 20849


def books(*spent):
    """A view with one session for each tenant, day and cost."""
    view = View(open_database(None))
    for number, (tenant, day, cost_usd) in enumerate(spent):
        each = update(1000, 0, 1)
        each.summary.session, each.summary.tenant = str(number), tenant
        each.spend = [Spend(day, "model", 1, cost_usd=cost_usd)]
        view.history_writer.add([each])
    return SimpleNamespace(view=view)


async def ask(route, control, query=""):
    return await route(make_mocked_request("GET", f"/?{query}"), control, None)


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("", [("zeta", "02-01", 8), ("acme", "02-01", 6), ("acme", "01-31", 1)]),
        ("from=2027-01&to=2027-01", [("acme", "01-31", 1)]),
        ("from=2027-02-01&to=2027-02-01&offset=1", [("acme", "02-01", 6)]),
        ("to=2027-02-01T00:30%2B01:00", [("acme", "01-31", 1)]),
    ],
)
async def test_tenants_by_day_in_a_range(query, rows):
    control = books(
        ("acme", JANUARY_31, 1), *((name, JANUARY_31 + 1, usd) for name, usd in [("acme", 2), ("acme", 4), ("zeta", 8)])
    )
    answer = await ask(reports.spend, control, f"by=tenant-day&{query}")
    assert [(row["tenant"], f"{row['day']:%m-%d}", row["cost_usd"]) for row in answer["spend"]] == rows


async def test_an_age_counts_back_from_now_and_a_reversed_range_is_refused():
    today = int(time.time() // 86400)
    control = books(("acme", today - 10, 1), ("acme", today - 3, 2))
    assert (await ask(reports.spend, control, "from=7d"))["cost_usd"] == 2
    with pytest.raises(Malformed, match="end before it begins"):
        await ask(reports.spend, control, "from=1d&to=7d")


@pytest.mark.parametrize("written", ["", "7", "yesterday", "-7d", "2027-13", "2027-02-30", "7 parsecs", "31/01/2027"])
def test_what_is_no_time_is_refused(written):
    with pytest.raises(ValueError, match="such as 7d"):
        parse_time(written, 0)


def test_times_are_utc_unless_they_say_otherwise():
    midnight = datetime(2027, 2, 1, tzinfo=UTC).timestamp()
    written = ["2027-02", " 2027-02-01 ", "2027-02-01T02:00+02:00", "2027-02-01T00:00Z", "1w", "7D", "168 hours"]
    assert {parse_time(each, midnight + 7 * 86400) for each in written} == {midnight}


async def test_a_spreadsheet_reads_names_as_text_and_amounts_as_numbers():
    formulas = ["=1+1", " @SUM(A1)", "+1", "-1", "\t=1", "\uff1d1"]
    names = {name: f"'{name}".replace("\t", "\t'") for name in formulas}
    names |= {"a;=1": "a;'=1", "Müller 株式会社": "Müller 株式会社", 'a,"b"\nc': 'a,"b"\nc'}
    body = (await ask(reports.spend_csv, books(*((name, JANUARY_31, 0.00001) for name in names)))).body
    assert body.startswith(b"\xef\xbb\xbfday,") and body.endswith(b"\r\n")
    rows = list(csv.DictReader(io.StringIO(body.decode("utf-8-sig"), newline="")))
    assert {(row["day"], row["tenant"], row["cost_usd"]) for row in rows} == {
        ("2027-01-31", shown, "0.00001") for shown in names.values()
    }


def test_what_a_guards_stop_saved_is_shown_everywhere_until_it_is_called_a_false_alarm(server):
    name, workflow = unique(), unique("capped")
    with tripcoil.Guard(server.control) as guard, guard.session(name, workflow=workflow) as session:
        eventually(lambda: guard.state == "connected")
        with pytest.raises(tripcoil.Stopped):
            for _ in range(5):
                with session.model_call("gpt-4o", input_tokens=400) as call:
                    call.record(input_tokens=400, output_tokens=0)

    def saved():
        return [row["saved_usd"] for row in read(server, "spend", limit=1000)["spend"] if row["name"] == workflow]

    eventually(lambda: saved() == [pytest.approx(0.002)])  # as much again as its two calls
    printed = cli(server, "spend", "--since", "1d", "--limit", "1000").stdout
    assert next(line for line in printed.splitlines() if workflow in line).split()[-2:] == ["$0.0020", "$0"]
    assert "by a cautious estimate. A halted run" in printed
    with urlopen(f"{server.control}/metrics") as answer:
        assert f'tripcoil_saved_usd_total{{workflow="{workflow}"}} 0.002' in answer.read().decode()
    server.as_operator("/v1/labels", {"session": name, "label": "healthy"})
    assert saved() == [0]
