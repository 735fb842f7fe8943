"""The console in Chromium, beside a real Guard with no tracing, on both hosts."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from playwright.sync_api import expect

import tripcoil
from tests.console.fleet import POLICY, cli, read
from tests.console.pages import button, confirm, enter, visit
from tests.support.parts import eventually
from tests.support.servers import HOSTS, serving
from tests.support.traffic import unique, words

pytestmark = pytest.mark.slow

PLAIN_EXPORTER = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
provider.get_tracer("my.web.app").start_span("GET /").end()
"""


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("guarded"), host=request.param, policy=POLICY) as running:
        yield running


@pytest.fixture
def guard(server):
    with closing(tripcoil.Guard(server.control)) as connected:
        yield connected


def test_connects_snippets_run_verbatim_and_it_says_what_came_of_each(page, server):
    """The first test of its server, which is still empty."""
    enter(page, server)
    expect(page.locator(".heading")).to_contain_text("No session yet")
    exports, python, curl, _ = page.locator(".snippet pre").all_text_contents()
    arrived = page.locator(".panel .item")

    subprocess.run(["sh", "-ec", f'{exports}\n"$0" -c "$1"', sys.executable, PLAIN_EXPORTER], check=True)
    expect(page.locator(".heading")).to_contain_text("Spans have come, but no session")
    expect(arrived.filter(has_text="No agent found")).to_contain_text("The instrumentation scopes are my.web.app")

    subprocess.run([sys.executable, "-c", python], check=True)
    expect(page.locator("tbody")).to_contain_text("ticket-42")
    visit(page, "Connect")
    expect(arrived.filter(has_text="Steps from a Guard")).to_contain_text("Arrived")

    subprocess.run(["sh", "-ec", curl], check=True, capture_output=True)
    expect(arrived.filter(has_text="over HTTP")).to_contain_text("Arrived")
    assert [server.session(name)["tool_calls"] for name in ("ticket-42", "ticket-43")] == [1, 1]


def test_parallel_sub_agents_each_show_their_own_state_and_cost(page, server, guard):
    tokens, finish = {"stuck": 1000, "reader": 20_000, "writer": 300_000}, threading.Event()

    @guard.tool()
    def fetch(topic):
        if topic == "INV-7":
            raise LookupError("no such invoice")
        return words(8)

    def work(session, name):
        with suppress(tripcoil.Stopped), session, session.agent(name):
            while not finish.wait(0.01 if name == "stuck" else 0.2):
                with session.model_call("gpt-4o-mini") as call:
                    call.record(input_tokens=tokens[name], output_tokens=0, tools=["fetch"])
                with suppress(LookupError, tripcoil.Blocked):
                    fetch("INV-7" if name == "stuck" else words(2))

    with guard.session(name := unique(), workflow="billing") as session, ThreadPoolExecutor() as pool:
        running = [pool.submit(work, session, agent) for agent in tokens]
        try:
            enter(page, server)
            page.get_by_role("searchbox").fill(name)
            row = page.locator("tbody tr", has_text=name)
            expect(row).to_contain_text("Partly stopped")
            expect(row).to_contain_text("other agents:")
            expect(button(row, "Stop")).to_be_visible()
            row.get_by_role("link").click()
            for agent, state in {"stuck": "Stopped", "reader": "Running", "writer": "Running"}.items():
                expect(page.locator("tbody tr", has_text=agent)).to_contain_text(state)
            button(page, "Stop").click()
            confirm(page)
            for each in running:
                each.result(30)
        finally:
            finish.set()
    expect(page.locator("h1 .badge")).to_have_text("Stopped")
    figures = page.locator(".step.model .figures", has_text="tokens").all_text_contents()
    own = {"stuck": "1K tokens · $0.00015", "reader": "20K tokens · $0.0030", "writer": "300K tokens · $0.045"}
    assert {(each.split(" · ")[2], " · ".join(each.split(" · ")[:2])) for each in figures} == set(own.items())
    assert page.locator(".step.tool .figures", has_text="$").count() == 0


def test_an_approver_sees_all_the_arguments_and_the_audit_log_keeps_them(page, server, guard):
    refund = guard.tool(name="refund")(lambda order, amount, note: "refunded")
    order, note = "pi_3MtwBwLkdIwHu7ix28a3tqPa", words(900) + " the end"
    with guard.session(name := unique(), workflow="shop"):
        with pytest.raises(tripcoil.Paused):
            refund(order, 49.9 * 1.19, note)
        enter(page, server)
        visit(page, "Approvals")
        button(row := page.locator("tbody tr", has_text=name), "Approve").click()
        for fact in (order, "59.38", note):
            expect(row).to_contain_text(fact)
            expect(page.get_by_role("dialog")).to_contain_text(fact)
            assert fact in cli(server, "approvals").stdout
        page.get_by_label("Ends after").select_option("7 days")
        confirm(page)
        visit(page, "Audit log")
        for fact in (name, "refund(", order, "59.38", "for 7 days"):
            expect(page.locator("tbody tr").first).to_contain_text(fact)
        assert refund(order, 49.9 * 1.19, note) == "refunded"


def test_a_dead_letters_write_is_resolved_where_it_is_shown(page, server, guard):
    @guard.tool(risk="R4")
    def charge_card(amount):
        raise TimeoutError("the bank did not answer")

    with guard.session(name := unique(), workflow="billing"), pytest.raises(TimeoutError):
        charge_card(40)
    eventually(lambda: server.session(name))
    server.override("kill", session=name)
    enter(page, server)
    visit(page, "Dead letters")
    write = page.locator("tbody tr", has_text=name).locator(".item")
    expect(write.locator(".badge")).to_have_text(["unknown"])
    button(write, "Resolve").click()
    confirm(page, outcome="committed")
    expect(write.locator(".badge")).to_have_text(["committed"])
    assert [each["state"] for each in read(server, "writes", session=name)["writes"]] == ["committed"]
