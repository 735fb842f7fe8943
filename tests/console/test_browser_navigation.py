"""Links, folds, pages and dialogs behave as a person expects."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.fleet import check, long_loop, read, repeat, stopped_loop
from tests.console.pages import button, confirm, enter, visit
from tests.support.traffic import Run, unique

pytestmark = pytest.mark.slow


def expect_marked(page, text):
    expect(page.locator(".step.marked")).to_contain_text(text)
    expect(page.locator(".step.marked")).to_be_in_viewport()


def test_links_scroll_to_their_step_and_mark_it(page, server):
    run = long_loop(server, 500)
    reason = read(server, "timeline", session=run.session)["command"]["reason"]
    enter(page, server, run.session)
    expect(page.locator(".finding")).to_contain_text(re.compile(r"(?<!least )9\d\d more calls, \$0.010 since"))
    expect(page.locator(".repetition")).to_contain_text("500 times, from step 12 to 1,010, for $0.01")
    assert set(page.locator(".step a.badge").all_text_contents()) == {"same as 12"}

    page.get_by_role("link", name="go to its step").first.click()
    expect_marked(page, reason)
    page.get_by_role("link", name="Latest").click()
    page.get_by_role("link", name="First", exact=True).click()
    expect_marked(page, re.compile(r"^1User"))
    page.get_by_role("link", name="step 12").click()
    expect_marked(page, re.compile(r"^12fetch_invoice"))

    visit(page, "Trips")
    page.get_by_label("Show").select_option("stop")
    expect(page.locator("tbody .badge", has_not_text="stop")).to_have_count(0)
    page.locator("tbody tr", has_text=run.session).get_by_role("link").click()
    expect_marked(page, reason)


def test_an_open_fold_stays_open_and_in_place_on_a_live_loop(page, server):
    run = long_loop(server, 150)
    enter(page, server, run.session)
    page.locator("details.repeats > summary").click()
    (row := page.locator("#step-200")).scroll_into_view_if_needed()
    before = row.bounding_box()["y"]
    for last in (320, 330):
        repeat(server, run, 5)
        expect(page.locator(f"#step-{last}")).to_be_visible()
        assert row.bounding_box()["y"] == pytest.approx(before, abs=2)


def test_a_cheap_call_has_a_price_and_a_run_ends_when_it_ends(page, server):
    run = Run()
    run.model("Hello.", tokens=(10, 1))
    began, run._root = run.clock, ""
    run._span("invoke_agent", 3600, {"gen_ai.operation.name": "invoke_agent"})
    run._spans[-1]["startTimeUnixNano"] = str(int((began - 3600) * 1e9))
    run._spans[-1]["endTimeUnixNano"] = str(int(began * 1e9))
    server.export(run.take())
    enter(page, server, run.session)
    expect(page.locator(".step.model")).to_contain_text("$0.0000021")
    ended = page.evaluate("at => import('./console/format.js').then(({clock}) => clock(at))", began)
    expect(page.locator(".step", has_text="The run ended")).to_contain_text(ended[:5])


def test_next_leads_to_the_top_of_a_page_that_has_entries(page, server):
    made = len(read(server, "audit", limit=1000)["overrides"])
    for _ in range(-made % 50 + 100):
        server.override("disable", tool=unique("tool"), ttl_seconds=1)
    total = len(read(server, "audit", limit=1000)["overrides"])
    enter(page, server)
    page.goto(f"{server.control}/#/audit?offset={total - 100}")
    last = page.locator("tbody tr").last.text_content()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr").last).not_to_have_text(last)
    expect(page.locator("tbody tr")).to_have_count(50)
    expect(page.locator("h1")).to_be_in_viewport()
    expect(page.get_by_role("link", name="Next")).to_have_count(0)


def test_a_dialog_speaks_of_its_own_target_in_plain_words_and_closes_on_back(page, server):
    enter(page, server)
    visit(page, "Overrides")
    button(page, "Release").click()
    dialog = page.get_by_role("dialog")
    for target, words, lasts in [("service", "breaker", 0), ("tenant", "daily caps", 1), ("session", "afresh", 0)]:
        dialog.get_by_label("What").select_option(target)
        expect(dialog).to_contain_text(words)
        assert dialog.get_by_text("daily caps").count() == dialog.get_by_label("Ends after").is_visible() == lasts
    dialog.get_by_label("Name").fill("s")
    dialog.get_by_label("Reason").fill("  ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Reason must be a few words")
    page.go_back()
    expect(dialog).to_have_count(0)


def test_an_unknown_session_is_stopped_only_on_insistence_and_a_lost_answer_makes_one_override(page, server):
    enter(page, server)
    visit(page, "Overrides")
    button(page, "Stop a session or workflow").click()
    page.get_by_label("Name").fill(session := unique())
    page.get_by_label("Reason").fill("it starts at noon")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("has been seen: check its id")
    page.route("**/v1/overrides", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Do it anyway").click()
    expect(page.get_by_role("alert")).to_contain_text("It may have been made")
    button(page.get_by_role("dialog"), "Stop").click()
    expect(page.locator("#toast")).to_contain_text("already made")
    assert [each.get("session") for each in read(server, "audit")["overrides"]].count(session) == 1


def test_stray_spaces_in_a_dialog_are_dropped(page, server):
    enter(page, server)
    visit(page, "Overrides")
    button(page, "Disable a tool or risk class").click()
    confirm(page, named=f" {(tool := unique())}", workflow="support ")
    assert check(server, unique(), tool, workflow="support")["action"] == "block"


def test_a_new_tab_is_signed_in_and_a_verdict_is_withdrawn_there(page, server):
    run, _ = stopped_loop(server)
    enter(page, server)
    page.get_by_role("searchbox").fill(run.session)
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=run.session).click(modifiers=["ControlOrMeta"])
    tab = opened.value
    tab.bring_to_front()
    for pressed in ("true", "false"):
        button(tab, "This was stuck").click()
        expect(button(tab, "This was stuck")).to_have_attribute("aria-pressed", pressed)
    button(tab, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()


def test_copy_covers_nothing_on_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    enter(page, server)
    visit(page, "Connect")
    code, copy = (page.locator(f".snippet {part}").first.bounding_box() for part in ("pre", "button"))
    assert copy["x"] >= code["x"] + code["width"] or copy["y"] >= code["y"] + code["height"]
