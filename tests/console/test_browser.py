"""The console in Chromium."""

import http.server
import threading
from functools import partial

import pytest
from playwright.sync_api import expect

from tests.console.fleet import POLICY, check, read, repeat, stopped_loop, token_for
from tests.console.pages import button, confirm, enter, visit
from tests.support.parts import eventually
from tests.support.servers import OPERATOR_TOKEN, serving
from tests.support.traffic import Run, unique
from tripcoil.control.console import console_link

pytestmark = pytest.mark.slow

PAGES = ["Sessions", "Trips", "Approvals", "Dead letters", "Services", "Overrides", "Audit log", "Spend", "Connect"]
HOSTILE = '<img src=x onerror="document.title=1">#?&/..'


def test_someone_who_is_paged_finds_the_loop_and_stops_it_by_keyboard(page, server):
    run, _ = stopped_loop(server)
    repeat(server, run, 4)
    enter(page, server)
    assert OPERATOR_TOKEN not in page.url
    page.keyboard.press("/")
    page.keyboard.type(run.session)
    row = page.locator("tbody tr")
    expect(row).to_have_count(1)
    for fact in ("Still burning", "fetch_invoice(id=INV-7) failed the same way", "8 more calls", "$0.000"):
        expect(row).to_contain_text(fact)

    for key in ("Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    repeat(server, run, 1)
    expect(row).to_contain_text("10 more calls")
    expect(row.get_by_role("link")).to_be_focused()  # the live update did not take the focus away
    page.keyboard.press("Enter")
    calls = server.session(run.session)["tool_calls"]
    expect(page.locator(".map > svg circle.repeat")).to_have_count(calls - 1)
    expect(page.locator(".lanes .looping")).to_have_text(f"fetch_invoice(id=INV-7)×{calls}")
    trace = read(server, "timeline", session=run.session)["trace_id"]
    assert (
        page.get_by_role("link", name="Open trace")
        .get_attribute("href")
        .startswith(f"http://127.0.0.1:9/trace/{trace}?span=")
    )

    button(page, "Stop").press("Enter")
    page.keyboard.type("it loops")
    page.keyboard.press("Enter")
    expect(page.locator(".finding")).to_contain_text("Stopped by operator: it loops")
    assert "override.kill" in [each["rule"] for each in server.session(run.session)["commands"]]


def test_a_false_alarm_is_released_and_exported(page, server):
    run, _ = stopped_loop(server)
    enter(page, server, run.session)
    page.locator(".map > svg circle").nth(1).click()
    expect(page.locator("#step-4")).to_be_focused()
    button(page, "This was a false alarm").click()
    expect(button(page, "This was a false alarm")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".snippet pre")).to_contain_text("billing: tools: fetch_invoice: loops:")
    button(page, "Release").click()
    confirm(page)
    expect(page.locator("h1 .badge")).to_have_text("Running")
    assert check(server, run.session)["action"] == "allow"

    visit(page, "Trips")
    with page.expect_download() as download:
        button(page, "Export verdicts").click()
    assert f"{run.session},healthy" in download.value.path().read_text()


@pytest.mark.parametrize(
    ("offer", "target", "about", "action"),
    [
        ("Stop a session or workflow", "workflow", "workflow", "stop"),
        ("Disable a tool or risk class", "tool", "tool", "block"),
        ("Quarantine a tenant", "tenant", "tenant", "stop"),
        ("Stop everything", None, "workflow", "stop"),
    ],
)
def test_an_override_is_made_and_lifted(page, server, offer, target, about, action):
    name = unique("name")
    enter(page, server)
    visit(page, "Overrides")
    button(page, offer).click()
    confirm(page, code=name, **({"target": target, "named": name} if target else {}))
    assert check(server, unique(), **{about: name})["action"] == action
    expect(page.get_by_text("Every agent is stopped")).to_have_count(0 if target else 1)

    button(page.locator("tbody tr", has_text=name), "Lift").click()
    confirm(page)
    assert check(server, unique(), **{about: name})["action"] == "allow"
    visit(page, "Audit log")
    expect(page.locator("tbody tr").nth(1)).to_contain_text(name)


def test_a_budget_is_raised(page, server):
    run = Run(workflow="capped")
    run.tool("search", tokens=(1500, 10))
    server.export(run.take())
    enter(page, server, run.session)
    button(page, "Raise budget").click()
    confirm(page, amount="9000")
    expect(page.locator(".figures-row")).to_contain_text("1.5K of 10K")
    assert check(server, run.session, tool=None)["action"] == "allow"


def test_approvals_writes_and_breakers_are_dealt_with(page, server):
    sessions = {answer: unique() for answer in ("Approve", "Reject")}
    refund = partial(check, server, tool="refund", arguments={"order": 7}, workflow="shop")
    enter(page, server)
    visit(page, "Approvals")
    for (answer, session), action in zip(sessions.items(), ("allow", "block"), strict=True):
        assert refund(session)["action"] == "pause"
        button(page.locator("tbody tr", has_text=session), answer).click()
        confirm(page)
        assert refund(session)["action"] == action

    mail = {"session": unique(), "workflow": "shop", "tool": "send_mail", "arguments": {"to": "billing"}}
    server.as_agent("/v1/report", mail | {"claim": check(server, **mail)["claim"], "write_outcome": "unknown"})
    enter(page, server, mail["session"])
    button(page, "Resolve").click()
    confirm(page, outcome="failed")
    assert check(server, **mail)["action"] == "allow"

    for _ in range(3):
        repeat(server, Run(), 1, tool="charge", error="503 Service Unavailable")
    visit(page, "Services")
    button(page, "Close").click()
    confirm(page)
    expect(page.locator("tbody .badge")).to_have_text("Closed")


def test_a_refused_override_says_why_and_keeps_what_was_typed(page, server):
    enter(page, server)
    visit(page, "Overrides")
    button(page, "Release").click()
    page.locator("[name=target]").select_option("service")
    page.get_by_label("Name").fill("nowhere")
    page.get_by_label("Reason").fill("it is back")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The policy declares no such service")
    expect(page.get_by_label("Reason")).to_have_value("it is back")


def test_text_from_traces_stays_text_and_fits_a_phone(page, server):
    run, _ = stopped_loop(server, unique(HOSTILE), f"shop{HOSTILE}", tool=HOSTILE + "x" * 80, error=f"{HOSTILE}\u202e")
    check(server, run.session + "2", "refund", {"note": HOSTILE}, workflow="shop")
    server.override("kill", session=run.session, reason=HOSTILE, code=HOSTILE)
    page.set_viewport_size({"width": 360, "height": 740})

    def look(shows_it=True):
        if shows_it:
            expect(page.locator("main")).to_contain_text("<img src=x onerror=")
        assert page.locator("main img").count() == 0
        assert "\u202e" not in page.locator("main").text_content()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    enter(page, server, run.session)
    expect(page.locator("h1 .id")).to_have_text(run.session)
    look()
    for name in PAGES:
        visit(page, name)
        look(shows_it=name not in ("Services", "Connect"))


def test_sign_in_and_out_and_a_viewer_is_offered_no_action(page, server):
    run, _ = stopped_loop(server)
    page.goto(console_link(server.control, session=run.session))
    page.get_by_label("Operator token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    page.get_by_label("Operator token").fill(token_for(server, unique("viewer"), "viewer"))
    page.get_by_label("Stay signed in").check()
    button(page, "Sign in").click()
    expect(page.locator("h1")).to_contain_text(run.session)
    assert page.locator("main button:enabled").count() == 0
    assert page.context.cookies() == []

    other_tab = page.context.new_page()
    other_tab.goto(server.control)
    button(other_tab, "Sign out").click()
    page.reload()
    expect(button(page, "Sign in")).to_be_visible()


def test_another_site_can_neither_frame_the_console_nor_act_through_it(browser, server, tmp_path):
    (tmp_path / "index.html").write_text(f'<iframe src="{server.control}/"></iframe>')
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    session = unique()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, browser.new_context() as context:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = context.new_page()
        enter(page, server)
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        assert page.frame_locator("iframe").locator("#app").count() == 0
        send = (
            "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body: JSON.stringify(body)}).then(() => 1)"
        )
        page.evaluate(send, [f"{server.control}/v1/overrides", {"kind": "kill", "session": session, "reason": "x"}])
        page.evaluate(send, [f"{server.control}/v1/report", {"session": session, "tool": "search"}])
        site.shutdown()
    assert server.session(session) is None


def test_the_first_run_a_bad_policy_and_a_lost_server_are_all_shown(page, tmp_path):
    with serving(tmp_path, policy=POLICY) as server:
        enter(page, server)
        expect(page.locator("pre").first).to_contain_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={server.otlp_http}")
        expect(page.locator("header")).to_contain_text("Policy console-1")
        repeat(server, run := Run(), 1)
        server.policy_file.write_text("mode: loud")
        eventually(lambda: read(server, "status")["policy"]["problem"])
        expect(page.locator("tbody")).to_contain_text(run.session)
        expect(page.locator(".notice")).to_contain_text("console-1 stays in force")
    expect(page.get_by_text("This page is out of date")).to_be_visible()
    expect(page.locator("tbody")).to_contain_text(run.session)


def test_finance_picks_dates_and_an_admin_erases_a_user_whose_totals_stay(page, server):
    tenant, user = unique("acme"), unique(HOSTILE)
    run = Run(**{"tenant.id": tenant, "user.id": user})
    run.tool("search", tokens=(10**6, 0))
    server.export(run.take())
    enter(page, server, run.session)
    button(page, "Erase").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Whose").select_option("user")
    expect(dialog.get_by_label("Name")).to_have_value(user)
    dialog.get_by_label("Reason").fill("asked to be forgotten")
    button(dialog, "Continue").click()
    expect(dialog.get_by_role("alert")).to_contain_text("This erases 1 session")
    assert server.session(run.session)
    button(dialog, "Erase").click()
    expect(page.locator("tbody tr").first).to_contain_text("user (erased) · 1 session")
    assert server.session(run.session) is None

    visit(page, "Spend")
    page.get_by_label("Period").select_option("7")
    page.get_by_label("Group").select_option("tenant-day")
    expect(page.get_by_role("row").filter(has_text=tenant)).to_contain_text("$0.15")
    expect(page.locator("main")).to_contain_text("How savings are estimated: A halted run")
    page.get_by_label("From").fill("2001-01-01")
    page.get_by_label("To", exact=True).fill("2001-01-31")
    expect(page.locator("main")).to_contain_text("No spend")
    expect(page.get_by_label("Period")).to_have_value("dates")
    page.get_by_label("From").fill("2099-01-01")  # after the last day, as it may be halfway through an edit
    expect(page.get_by_role("row").filter(has_text=tenant)).to_contain_text("$0.15")
