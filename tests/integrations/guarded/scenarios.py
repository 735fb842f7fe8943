"""What each `guarded` must do. It runs in the framework's environment, and prints each scenario's failure as JSON.

python -m tests.integrations.guarded.scenarios DRIVER [SCENARIO...]
"""

import importlib
import itertools
import json
import logging
import os
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import stop_of
from tripcoil.detectors.command import MARKER

SCENARIOS = {}
# CrewAI has a limit of its own on one call in a row.
SEARCHES = itertools.cycle(call("search_docs", query=query) for query in ("refund policy", "annual plans"))
WRITES = "{tools: {'*send_email': {risk: R3}, '*refund': {risk: R3}}}"


def scenario(function):
    SCENARIOS[function.__name__] = function


class Stage:
    def __init__(self, driver, model):
        self.driver, self._model, self.ran = driver, model, Counter()

    def alone(self, workflow=WRITES):
        with tempfile.TemporaryDirectory() as folder:
            (policy := Path(folder, "policy.yaml")).write_text(f"workflows:\n  '*': {workflow}\n")
            return tripcoil.Guard(policy=policy)

    def tools(self, guard):
        def fetch_invoice(id: str) -> str:
            """Fetch one invoice.

            Args:
                id: Its id.
            """
            self.ran["fetch_invoice"] += 1
            return f"Invoice {id} is for {17 * sum(map(ord, id))} EUR."

        def search_docs(query: str) -> str:
            """Search the manual.

            Args:
                query: What to look for.
            """
            self.ran["search_docs"] += 1
            return "The manual's chapter on billing covers currencies, rounding and reminders."

        def send_email(to: str) -> str:
            """Send the reminder.

            Args:
                to: Who gets it.
            """
            self.ran["send_email"] += 1
            return "Sent as message 81."

        def refund(order: str) -> str:
            """Refund an order.

            Args:
                order: Its id.
            """
            self.ran["refund"] += 1
            if order == "lost":
                raise TimeoutError("the bank timed out")
            return "Refunded."

        return [fetch_invoice, search_docs, send_email, refund]

    @contextmanager
    def model(self, script):
        """It names tools as the framework offers them, and gives its answer in the way that the framework wants."""
        replies = script if callable(script) else lambda request, rest=iter(script): next(rest)  # noqa: B008

        def reply_to(request):
            if isinstance(reply := replies(request), str):
                return call("final_answer", answer=reply) if "final_answer" in request.tools else reply
            named = {offered.rpartition("__")[2]: offered for offered in request.tools}
            calls = reply if isinstance(reply, list) else [reply]
            return [call(named.get(each.name, each.name), **each.arguments) for each in calls]

        self._model.script, self._model.requests = reply_to, []
        yield self._model

    def run(self, guard, task, **options):
        return self.driver.build(guard, self.tools(guard), **options)(task)


def invoices(count):
    return [call("fetch_invoice", id=f"INV-{number}") for number in range(count)]


@scenario
def a_loop_is_nudged_refused_and_stopped(stage):
    seen = []

    def script(request):
        seen.append((stage.ran["search_docs"], MARKER in request.text))
        return next(SEARCHES) if request.tools else "I could not find it."

    with stage.model(script) as model:
        stop = stop_of(lambda: stage.run(stage.alone(), "What is the refund policy?"))
    assert stop.command.is_loop
    assert stage.ran["search_docs"] <= 10 and len(model.requests) < 16
    assert next(ran for ran, is_warned in seen if is_warned) < stage.ran["search_docs"], (
        "no nudge came before the block"
    )
    if getattr(stage.driver, "SWITCHES_MODELS", True):
        assert stop.answer == "I could not find it." and "chapter on billing" in str(stop.messages)


@scenario
def a_healthy_stream_is_untouched_and_its_tokens_are_counted(stage):
    guard = stage.alone()
    with stage.model([*invoices(12), "Done."]) as model, guard.session("ticket-1") as session:
        assert stage.run(guard, "Fetch the invoices.", stream=True) == "Done."
    assert stage.ran.total() == 12 and not any(MARKER in request.text for request in model.requests)
    spent = session._caller.local.core.ledger.accounts["session"]
    assert (spent.tokens, spent.model_calls, spent.steps) == (model.usage.input + model.usage.output, 13, 12)
    assert spent.cost_usd > 0


@scenario
def a_cap_on_cost_ends_the_run(stage):
    with stage.model(invoices(60)) as model:
        stop = stop_of(lambda: stage.run(stage.alone("{budgets: {cost_usd: 0.015}}"), "Fetch the invoices."))
    assert stop.command.rule == "budget.cost_usd" and 0 < len(model.requests) < 40


@scenario
def a_refusal_reaches_the_model_and_no_write_is_repeated(stage):
    script = [*[call("send_email", to="ann")] * 2, *[call("refund", order="lost")] * 2, "Done."]
    with stage.model(script) as model:
        assert stage.run(stage.alone(), "Refund the order and tell Ann.") == "Done."
    assert stage.ran == {"send_email": 1, "refund": 1}
    assert "already carried out" in model.requests[-1].text and "may have taken effect" in model.requests[-1].text


@scenario
def a_pause_ends_the_run_and_an_approved_call_runs_in_the_next(stage):
    guard, refund = stage.alone("{tools: {'*refund': {risk: R4, approval: required}}}"), call("refund", order="A-1")
    with stage.model([refund, refund, "Done."]):
        try:
            with guard.session("ticket-1"):
                stage.run(guard, "Refund order A-1.")
        except tripcoil.Paused as pause:
            assert not stage.ran
            guard.override("approve", approval=pause.approval)
        with guard.session("ticket-1"):
            assert stage.run(guard, "Refund order A-1.") == "Done."
    assert stage.ran == {"refund": 1}


@scenario
def a_stuck_sub_agent_is_stopped_and_its_parent_goes_on(stage):
    guard, own = stage.alone(), iter([stage.driver.delegate("Find the refund policy."), *invoices(1), "Done."])
    script = lambda request: next(own) if "Fetch INV-0" in request.text else next(SEARCHES) if request.tools else "No."  # noqa: E731
    with guard.testing() as test, stage.model(script):
        assert stage.run(guard, "Fetch INV-0, and ask about refunds.", helper=stage.tools(guard)[:2]) == "Done."
    assert stage.ran["search_docs"] <= 10 and stage.ran["fetch_invoice"] == 1
    assert "stop" in {command.action for command in test.commands}
    assert len({command.session for command in test.commands}) == 1


@scenario
def degrade_switches_the_model_and_drops_tools(stage):
    guard = stage.alone("{budgets: {steps: {soft: 1}}, degrade: {model: gpt-4o-mini, drop_tools: ['search_*']}}")
    with stage.model([*invoices(3), "Done."]) as model:
        assert stage.run(guard, "Fetch the invoices.") == "Done."
    assert any(MARKER in request.text for request in model.requests)
    if getattr(stage.driver, "SWITCHES_MODELS", True):
        assert [request.model for request in model.requests] == ["gpt-4o"] * 2 + ["gpt-4o-mini"] * 2
        assert ["search_docs" in request.tools for request in model.requests] == [True, True, False, False]


@scenario
def the_user_and_tenant_are_those_of_the_traces(stage):
    from openinference.instrumentation import using_attributes

    for target in {"user": "ann"}, {"tenant": "acme"}:
        (guard := stage.alone()).override("kill", **target, ttl_seconds=600)
        with stage.model([]), using_attributes(user_id="ann", metadata={"tenant.id": "acme"}):
            assert stop_of(lambda guard=guard: stage.run(guard, "Hello.")).command.rule == "override.kill"


@scenario
def what_is_particular_to_the_framework(stage):
    stage.driver.particular(stage)


def main(driver_name, *names):
    logging.disable()
    driver, failures = importlib.import_module(f"tests.integrations.guarded.{driver_name}"), {}
    with ScriptedModel([]) as model:
        os.environ.update(model.env)
        for name in names or SCENARIOS:
            try:
                failures[name] = SCENARIOS[name](Stage(driver, model))
            except Exception:
                failures[name] = traceback.format_exc()
    print(f"\n{json.dumps(failures)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
