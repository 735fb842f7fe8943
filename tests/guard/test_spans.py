"""Decisions in the agent's own trace."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.guard.support import Tools, ask_model, attempt
from tripcoil.detectors.content import call_signature


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def test_decisions_and_refusals_are_spans_of_the_agents_trace(rehearse, spans):
    guard, _ = rehearse("{tools: {broken: {risk: R1}}}")
    tools, tracer = Tools(guard), trace.get_tracer_provider().get_tracer("agent")
    with (
        guard.session("s", workflow="support", tenant="acme", user="ann") as session,
        tracer.start_as_current_span("run"),
    ):
        ask_model(session, template="v7")
        for _ in range(6):
            attempt(tools.broken, 7)
    *decisions, run = spans()
    assert [span.name for span in decisions] == ["tripcoil block", *["tripcoil refused"] * 3, "tripcoil stop"]
    assert {(span.instrumentation_scope.name, span.parent.span_id) for span in decisions} == {
        ("tripcoil", run.context.span_id)
    }
    labels = {"session.id": "s", "tripcoil.workflow": "support", "tripcoil.tenant": "acme", "tripcoil.user": "ann"}
    assert run.attributes == labels | {"tripcoil.turn": pytest.approx(run.start_time / 1e9, abs=60)}
    expected = {
        "rule": "repeat",
        "tool": "broken",
        "risk": "R1",
        "model": "gpt-4o-mini",
        "template": "v7",
        "retries": 2,
    }
    expected["arguments.hash"] = call_signature("broken", {"id": 7})
    assert dict(decisions[0].attributes).items() >= (labels | {f"tripcoil.{k}": v for k, v in expected.items()}).items()
    assert decisions[-1].attributes["tripcoil.fallback"] == "best_effort"


def test_a_span_has_the_latency_of_the_call_that_drew_it(rehearse, spans):
    guard, test = rehearse()

    @guard.tool
    def slow():
        test.advance(1.5)
        raise LookupError("no such invoice")

    with guard.session("s"):
        for _ in range(3):
            attempt(slow)
    assert spans()[0].attributes["tripcoil.latency_seconds"] == pytest.approx(1.5, abs=0.4)


def test_a_span_has_the_estimate_beside_the_real_cost(rehearse, spans):
    guard, _ = rehearse("{budgets: {cost_usd: 1}}")
    with guard.session("s") as session, session.model_call("m", cost_usd=0.5) as call:
        call.record(cost_usd=2.0)
    (stop,) = spans()
    assert (stop.attributes["tripcoil.estimated_cost_usd"], stop.attributes["tripcoil.cost_usd"]) == (0.5, 2.0)


def test_spans_are_labelled_under_a_provider_that_has_no_hash(rehearse, monkeypatch):
    class LikeLogfires(TracerProvider):
        __hash__ = None

    provider, (guard, _) = LikeLogfires(), rehearse()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    with guard.session("s", user="ann"), provider.get_tracer("agent").start_as_current_span("run") as span:
        assert "ann" in span.attributes.values()
