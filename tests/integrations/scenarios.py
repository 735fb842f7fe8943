"""What every adapter must do. It runs inside the frameworks' environment, and prints each scenario's failure as JSON.

python scenarios.py DRIVER [SCENARIO...]
"""

import asyncio
import functools
import importlib
import itertools
import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
import urllib.request
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call

MARKER = "[tripcoil]"
BEST_EFFORT = "I could not find it."
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


class Stage:
    def __init__(self, driver, session):
        self.driver, self.session, self.ran, self.during_fetch = driver, session, Counter(), lambda: None

    def alone(self, workflow="{}"):
        with tempfile.TemporaryDirectory() as folder:
            (policy := Path(folder, "policy.yaml")).write_text(f"workflows:\n  '*': {workflow}\n")
            return tripcoil.Guard(policy=policy)

    def tools(self, guard):
        def fetch_invoice(id: str) -> str:
            """Fetch one invoice."""
            self.ran[id] += 1
            self.during_fetch()
            return f"Invoice {id} is for {17 * sum(map(ord, id))} EUR."

        def search_docs(query: str) -> str:
            """Search the manual."""
            self.ran["search_docs"] += 1
            return "The manual's chapter on billing covers currencies, rounding and reminders."

        @guard.tool(risk="R3")
        def send_email(to: str, idempotency_key: str) -> str:
            """Send the reminder."""
            self.ran["send_email"] += 1
            assert idempotency_key == tripcoil.idempotency_key()
            return "Sent as message 81."

        def refund(order: str) -> str:
            """Refund an order."""
            self.ran["refund"] += 1
            if order == "lost":
                raise TimeoutError("the bank timed out")
            return "Refunded."

        async def export_ledger(year: str) -> str:
            """Export a year."""
            await asyncio.sleep(30)
            return "Exported."

        return [fetch_invoice, search_docs, send_email, refund, export_ledger]

    @contextmanager
    def playing(self, guard, script, with_helper=False, **options):
        with ScriptedModel(script) as model:
            tools = self.tools(guard)
            yield (
                self.driver.App(guard, model.url, tools, self.session, tools[:2] if with_helper else None, **options),
                model,
            )


def stubborn(request):
    return call("search_docs", query="refund policy") if request.tools else BEST_EFFORT


def invoices(count):
    return [call("fetch_invoice", id=f"INV-{number}") for number in range(count)]


def advice(request):
    return [message.text for message in request.messages if message.role == "user" and MARKER in message.text]


def operator(path, body=None):
    headers = {"Authorization": f"Bearer {os.environ['OPERATOR_TOKEN']}", "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["CONTROL"] + path, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def eventually(check):
    deadline = time.monotonic() + 30
    while not (value := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def assert_nudged_refused_and_stopped(stage, stream):
    with stage.playing(stage.alone(), stubborn) as (app, model):
        ending = app.run("What is the refund policy?", stream)
    assert (ending.kind, ending.rule, ending.text) == ("stopped", "repeat", BEST_EFFORT), ending
    assert "chapter on billing" in str(ending.messages)
    nudged = next(request for request in model.requests if advice(request))
    assert [message.role for message in nudged.messages[-2:]] == ["tool", "user"]
    assert not any(MARKER in result for result in nudged.results)
    refused = [result for result in model.requests[-1].results if MARKER in result]
    assert refused
    assert stage.ran["search_docs"] == len(model.calls) - len(refused) <= 6
    assert not model.requests[-1].tools


@scenario
def a_loop_is_nudged_refused_and_stopped(stage):
    assert_nudged_refused_and_stopped(stage, stream=False)


@scenario
def a_streamed_loop_is_nudged_refused_and_stopped(stage):
    assert_nudged_refused_and_stopped(stage, stream=True)


@scenario
def a_model_that_heeds_the_nudge_finishes(stage):
    with stage.playing(stage.alone(), lambda request: "Done." if advice(request) else stubborn(request)) as (
        app,
        model,
    ):
        assert app.run("What is the refund policy?").text == "Done."
    assert stage.ran["search_docs"] == len(model.calls)


@scenario
def a_healthy_run_of_40_steps_is_untouched(stage):
    with stage.playing(stage.alone(), [*invoices(40), "Done."]) as (app, model):
        ending = app.run("Fetch the invoices.")
    assert (ending.kind, ending.text, stage.ran.total()) == ("done", "Done.", 40)
    assert not any(MARKER in request.text or len(request.tools) != 5 for request in model.requests)


@scenario
def a_refusal_leaves_the_rest_of_its_batch_alone(stage):
    first, last = invoices(2)
    script = [[first, call("search_docs", query="tax"), last], "Done."]
    with stage.playing(stage.alone("{allowed_tools: [fetch_invoice]}"), script) as (app, model):
        assert app.run("Fetch the invoices.").kind == "done"
    assert stage.ran == {"INV-0": 1, "INV-1": 1}
    assert sorted(MARKER in result for result in model.requests[-1].results) == [False, False, True]


@scenario
def degrade_switches_the_model_and_drops_tools(stage):
    guard = stage.alone("{budgets: {steps: {soft: 1}}, degrade: {model: gpt-4o-mini, drop_tools: ['search_*']}}")
    with stage.playing(guard, [*invoices(3), "Done."]) as (app, model):
        assert app.run("Fetch the invoices.").kind == "done"
    assert [request.model for request in model.requests] == ["gpt-4o"] * 2 + ["gpt-4o-mini"] * 2
    assert [len(request.tools) for request in model.requests] == [5, 5, 4, 4]


@scenario
def tokens_are_counted_and_a_cap_allows_no_last_turn(stage):
    with stage.playing(stage.alone("{budgets: {tokens: 3000}}"), invoices(40)) as (app, model):
        assert app.run("Fetch the invoices.").rule == "budget.tokens"
    spent, last = model.usage.input + model.usage.output, model.requests[-1].usage
    assert spent - last.input - last.output < 3000 < spent + last.input + last.output
    assert model.requests[-1].tools


@scenario
def the_person_can_speak_again_after_a_stop(stage):
    def script(request):
        if "INV-0" not in request.text:
            return stubborn(request)
        return "Done." if "EUR" in request.text else invoices(1)

    with stage.playing(stage.alone(), script) as (app, model):
        assert app.run("What is the refund policy?").kind == "stopped"
        assert app.run("Never mind. Fetch INV-0.").text == "Done."
    assert "chapter on billing" in model.requests[-1].text


@scenario
def a_pause_interrupts_and_resuming_repeats_no_write(stage):
    guard = stage.alone("{tools: {refund: {risk: R4, approval: required}}}")
    script = [[call("send_email", to="ann"), call("refund", order="A-1")], "Done."]
    with guard.testing() as test, stage.playing(guard, script) as (app, model):
        assert app.run("Refund order A-1 and tell Ann.").rule == "risk.approval"
        assert not stage.ran["refund"]
        guard.override("approve", approval=test.commands[0].evidence["approval"])
        assert app.resume().text == "Done."
    assert stage.ran == {"send_email": 1, "refund": 1}
    assert "message 81" in model.requests[-1].text
    assert "Refunded" in model.requests[-1].text


@scenario
def resuming_is_no_approval(stage):
    guard = stage.alone("{tools: {refund: {approval: required}}}")
    with stage.playing(guard, [call("refund", order="A-1"), "It waits for approval."]) as (app, _):
        assert app.run("Refund order A-1.").kind == "paused"
        app.resume()
    assert not stage.ran["refund"]


@scenario
def a_write_is_not_repeated_nor_one_with_an_unknown_outcome(stage):
    script = [call("send_email", to="ann")] * 2 + [call("refund", order="lost")] * 2 + ["Done."]
    with stage.playing(stage.alone("{tools: {refund: {risk: R3}}}"), script) as (app, model):
        assert app.run("Refund the order and tell Ann.").kind == "done"
    assert stage.ran == {"send_email": 1, "refund": 1}
    _, again, _, retried = model.requests[-1].results
    assert MARKER in again
    assert "message 81" in again
    assert "may have taken effect" in retried


@scenario
def a_slow_tool_is_cut_short(stage):
    guard = stage.alone("{tools: {export_ledger: {timeout: 0.05}}}")
    with stage.playing(guard, [call("export_ledger", year="2026"), "Done."]) as (app, model):
        assert app.run("Export the year.", stream=True).kind == "done"
    assert "timed out" in model.requests[-1].results[0]


@scenario
def a_stuck_sub_agent_is_stopped_and_its_parent_goes_on(stage):
    def script(request):
        if "Fetch INV-0" not in request.text:
            return stubborn(request)
        brief = {"request" if '"request"' in json.dumps(request.body) else "input": "Find the refund policy."}
        return [call("helper", **brief), *invoices(1), "Done."][len(request.results)]

    guard = stage.alone()
    with guard.testing() as test, stage.playing(guard, script, with_helper=True) as (app, model):
        assert app.run("Fetch INV-0, and ask the helper about refunds.").text == "Done."
    assert stage.ran["search_docs"] <= 6
    assert stage.ran["INV-0"] == 1
    assert {command.session for command in test.commands} == {stage.session}
    assert "stop" in {command.action for command in test.commands}
    assert MARKER in model.requests[-1].results[0]


@scenario
def a_session_around_the_run_names_its_workflow(stage):
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.yaml")).write_text(
            "workflows: {support: {budgets: {steps: 2}, fallback: stage}}"
        )
        guard = tripcoil.Guard(policy=policy)
    with stage.playing(guard, invoices(3)) as (app, _), guard.session(stage.session, workflow="support"):
        assert app.run("Fetch the invoices.").rule == "budget.steps"
    assert stage.ran.total() == 2


@scenario
def what_is_particular_to_the_framework(stage):
    stage.driver.particular(stage)


@scenario
def a_kill_arrives_mid_run(stage):
    guard = tripcoil.Guard(os.environ["CONTROL"])

    def kill():
        if stage.ran.total() == 3:
            operator("/v1/overrides", {"kind": "kill", "session": stage.session, "reason": "test", "ttl_seconds": 60})
            eventually(lambda: guard._engine.active_commands.of_session(stage.session, 0))

    stage.during_fetch = kill
    with guard, stage.playing(guard, invoices(40)) as (app, model):
        ending = app.run("Fetch the invoices.")
    assert (ending.kind, ending.rule, len(model.requests)) == ("stopped", "override.kill", 3)


@scenario
def the_user_and_the_tenant_in_a_runs_metadata_are_capped_and_killed(stage):
    def ending(guard, **metadata):
        stage.session += "+"
        with stage.playing(guard, [*invoices(20), "Done."], metadata=metadata) as (app, model):
            return app.run("Fetch the invoices.").rule, len(model.requests)

    operator("/v1/overrides", {"kind": "kill", "tenant": "bolt", "reason": "test", "ttl_seconds": 60, "force": True})
    with tripcoil.Guard(os.environ["CONTROL"]) as guard:
        assert ending(guard, **{"org.slug": "bolt"}) == ("override.kill", 0)  # a key that the server's policy names
        rule, calls = ending(guard, **{"user.id": "thrifty"})
        assert (rule, 0 < calls < 20) == ("user.daily_tokens", True)
    with tripcoil.Guard(os.environ["CONTROL"]) as guard:
        assert ending(guard, **{"user.id": "thrifty"}) == ("user.daily_tokens", 0)
        with guard.session(f"around-{stage.session}"):
            assert ending(guard, **{"user.id": "thrifty"}) == ("user.daily_tokens", 0)


@functools.cache
def traced(driver):
    """The global provider, which exports to the server, and an exporter that keeps its spans."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=10_000))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    provider.add_span_processor(SimpleSpanProcessor(exported := InMemorySpanExporter()))
    trace.set_tracer_provider(provider)
    driver.instrument(provider)
    return provider, exported


@scenario
def the_server_stops_a_loop_that_it_sees_in_the_traces(stage):
    provider, exported = traced(stage.driver)
    turns = itertools.count()

    def script(request):  # as slow as a real model, so that commands can arrive
        assert next(turns) < 60, "nothing stopped the loop"
        provider.force_flush()
        time.sleep(0.15)
        return stubborn(request)

    on_kafka = {"server": os.environ["KAFKA"], "control": os.environ["CONTROL"]} if "KAFKA" in os.environ else {}
    guard = tripcoil.Guard(**on_kafka or {"server": os.environ["CONTROL"]}, local_loops=False)
    with guard, stage.playing(guard, script) as (app, model):
        ending = app.run("What is the refund policy?")
    provider.force_flush()
    labelled = [span for span in exported.get_finished_spans() if "tripcoil.turn" in span.attributes]
    assert len(labelled) == len(model.requests), "each model call's span says when its turn began"
    assert all({"gen_ai.request.model", "llm.model_name"} & set(span.attributes) for span in labelled)
    assert (ending.kind, ending.text) == ("stopped", BEST_EFFORT), ending
    assert stage.ran["search_docs"] < len(model.calls)
    report = operator(f"/v1/sessions/{stage.session}")
    assert report["tool_calls"] == stage.ran["search_docs"], "a refusal was counted as a call"
    assert {"nudge", "block", "stop"} <= {command["action"] for command in report["commands"]}

    def is_obeyed():
        told = operator(f"/v1/timeline?session={stage.session}")["commands"]
        return any(each["obeyed_at"] and each["command"]["action"] == "stop" for each in told)

    eventually(is_obeyed)


def assert_one_account(stage, spans_first):
    """A turn with parallel calls and a sub-agent, then one that loops. The framework names another conversation."""
    provider, _ = traced(stage.driver)

    def script(request):
        if spans_first:
            provider.force_flush()
        if "What is the refund policy?" in request.text:
            return stubborn(request)
        if "Ask the helper" not in request.text:
            return "It is in the chapter on billing." if request.results else call("search_docs", query="tax")
        brief = {"request" if '"request"' in json.dumps(request.body) else "input": "Find the tax rules."}
        return invoices(6) if not request.results else call("helper", **brief) if len(request.results) == 6 else "Done."

    guard, name = tripcoil.Guard(os.environ["CONTROL"]), f"ticket-{stage.session}"
    reporter, may_send = guard._engine.backend._reporter, threading.Event()
    deliver, reporter._deliver = reporter._deliver, lambda: (not spans_first or may_send.wait(60)) and deliver()
    with guard, stage.playing(guard, script, with_helper=True) as (app, model):
        with guard.session(name):
            assert app.run("Ask the helper, once you have the invoices.").text == "Done."
        with guard.session(name):
            assert app.run("What is the refund policy?").kind == "stopped"
        if spans_first:
            provider.force_flush()
        may_send.set()
    provider.force_flush()
    report = operator(f"/v1/sessions/{name}")
    assert (report["model_calls"], report["tool_calls"]) == (len(model.requests), stage.ran.total() + 1), report
    assert report["tool_calls"] + report["refused_calls"] == len(model.calls), report
    assert (report["input_tokens"], report["output_tokens"]) == (model.usage.input, model.usage.output), report
    actions = [command["action"] for command in report["commands"]]
    assert (actions.count("block"), actions.count("stop")) == (1, 1), report
    listed = operator(f"/v1/sessions?search={stage.session}")["sessions"]
    assert [each["session"] for each in listed] == [name], listed


@scenario
def each_call_counts_once_when_the_guard_reports_first(stage):
    assert_one_account(stage, spans_first=False)


@scenario
def each_call_counts_once_when_the_spans_come_first(stage):
    assert_one_account(stage, spans_first=True)


@scenario
def the_server_dying_mid_run_harms_nothing(stage):
    guard = tripcoil.Guard(os.environ["CONTROL"])

    def kill_server():
        if stage.ran.total() == 3:
            os.kill(int(os.environ["SERVER_PID"]), signal.SIGKILL)
            eventually(lambda: guard.state == "unreachable")

    stage.during_fetch = kill_server
    with guard, stage.playing(guard, [*invoices(8), "Done."]) as (app, model):
        assert app.run("Fetch the invoices.").text == "Done."
    assert stage.ran.total() == 8
    assert MARKER not in model.requests[-1].text


def main(driver_name, *names):
    logging.disable()
    driver, failures = importlib.import_module(f"tests.integrations.drivers.{driver_name}"), {}
    for name in names or SCENARIOS:
        try:
            SCENARIOS[name](Stage(driver, f"{driver_name}-{name}"))
            failures[name] = None
        except Exception:
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
