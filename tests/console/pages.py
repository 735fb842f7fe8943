"""Uses the console in Chromium as an operator does."""

from playwright.sync_api import expect

from tests.support.servers import OPERATOR_TOKEN
from tripcoil.control.console import console_link

expect.set_options(timeout=30_000)


def enter(page, server, session=None, token=OPERATOR_TOKEN):
    page.goto(console_link(server.control, token, session))
    expect(page.locator("main h1")).to_be_visible()


def visit(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def confirm(page, **fields):
    dialog = page.get_by_role("dialog")
    for name, value in {"reason": "paged", **fields}.items():
        field = dialog.locator(f"[name={name}]")
        field.select_option(value) if name in ("target", "limit", "outcome") else field.fill(value)
    dialog.locator("[name=confirm]").click()
    expect(dialog).to_have_count(0)
