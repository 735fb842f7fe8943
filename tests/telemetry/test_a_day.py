"""Every signal says each thing once, on either host."""

import base64
import hmac
import json
import re

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.parts import ROOT, eventually
from tests.support.servers import OPERATOR_TOKEN, request

COUNTS = [
    ("incidents_total", {}, 3),
    ("incidents_total", {"kind": "loop", "workflow": "billing"}, 1),
    ("incidents_total", {"kind": "budget", "rule": "budget.steps"}, 1),
    ("trips_total", {"workflow": "support"}, 1),
    ("trips_total", {"workflow": "research", "mode": "enforce"}, 0),
    ("trips_total", {"workflow": "research", "mode": "shadow", "action": "stop"}, 1),
    ("trips_total", {"workflow": "docs", "action": "degrade"}, 1),
    ("trips_total", {"workflow": "guarded"}, 1),
    ("guard_trips_total", {}, 1),
    ("guard_trips_total", {"workflow": "guarded", "action": "nudge"}, 1),
    ("commands_acknowledged_total", {}, 1),
    ("commands_disobeyed_total", {"workflow": "billing", "action": "block"}, 1),
    ("commands_disobeyed_total", {"workflow": "research"}, 0),
    ("commands_disobeyed_total", {"workflow": "checkout"}, 0),
    ("turns_stopped_total", {}, 2),
    ("escalations_total", {}, 1),
    ("sessions_blocked_total", {"workflow": "checkout"}, 2),
    ("duplicate_writes_prevented_total", {"tool": "post"}, 1),
    ("overrides_total", {}, 2),
    ("tool_calls_total", {"tool": "charge", "status": "failed"}, 3),
    ("tool_calls_total", {"tool": "charge", "status": "refused"}, 2),
    ("steps_total", {"workflow": "triage"}, 4),
    ("tokens_total", {"workflow": "triage"}, 440),
    ("tokens_total", {"type": "cached"}, 600),
    ("cost_usd_total", {"workflow": "triage"}, 0.48),
    ("unpriced_calls_total", {"model": "home-made"}, 1),
    ("tasks_total", {"outcome": "success"}, 3),
    ("tasks_total", {"outcome": "failure"}, 1),
    ("session_cost_usd_count", {}, 4),
    ("session_cost_usd_sum", {}, 0.48),
    ("otlp_refusals_total", {}, 1),
]


def test_counters_add_up_over_all_processes(fleet):
    eventually(lambda: fleet.total("overrides_total") == 2)
    found = [(name, labels, pytest.approx(fleet.total(name, **labels))) for name, labels, _ in COUNTS]
    assert found == COUNTS


@pytest.mark.parametrize(
    ("name", "labels", "value"),
    [
        ("blocked_sessions", {"workflow": "checkout", "cause": "outage"}, 2),
        ("blocked_sessions", {"workflow": "sales", "cause": "approval"}, 1),
        ("breaker_state", {"service": "payments", "state": "open"}, 1),
        ("commands_in_force", {"rule": "override.disable"}, 1),
        ("active_sessions", {"workflow": "triage"}, 4),
    ],
)
def test_every_control_process_shows_the_fleet(fleet, name, labels, value):
    shown = [sample.value for samples in fleet.samples(name, **labels) for sample in samples]
    assert shown == [value] * len(fleet.controls)


def test_no_label_names_a_session(fleet):
    for server in fleet.servers:
        status, text = request(f"{server.control}/metrics")
        assert status == 200 and "tripcoil_ready 1.0" in text
        assert not re.search(r"s-[0-9a-f]{8}|[0-9a-f]{32}", text)


def test_the_manual_lists_every_metric(fleet):
    pages = "".join(request(f"{server.control}/metrics")[1] for server in fleet.servers)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in re.findall(r"# TYPE tripcoil_(\w+)", pages) if f"`{name}`" not in manual] == []


def test_one_signed_webhook_per_incident_and_a_retry_of_each(fleet):
    key = base64.b64decode(fleet.key.removeprefix("whsec_"))
    for post in fleet.webhooks:
        signed = f"{post.headers['webhook-id']}.{post.headers['webhook-timestamp']}.".encode() + post.body
        assert (
            post.headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
        )
    for status in (503, 200):
        kinds = sorted(json.loads(post.body)["type"] for post in fleet.webhooks if post.status == status)
        assert [kind for kind in kinds if kind.startswith("incident.")] == [
            "incident.budget",
            "incident.loop",
            "incident.outage",
        ]
    assert not any("secret-path" in server.log or fleet.key in server.log for server in fleet.servers)


def test_the_webhook_tells_which_agent_why_and_at_what_cost(fleet):
    body = next(body for post in fleet.webhooks if (body := json.loads(post.body))["type"] == "incident.loop")
    text, session = body["text"], fleet.day.stuck.session
    assert text.startswith("Stuck agent in billing: fetch_invoice ") and "330 tokens, $" in text
    assert text.endswith(f"https://tripcoil.example/#/session?id={session}")
    assert "&lt;!channel&gt;" in text and "<" not in text
    assert body["data"]["command"] in fleet.controls[0].session(session)["commands"]


def test_one_log_line_per_trip(fleet):
    lines = fleet.trip_lines()
    assert len({line["id"] for line in lines}) == len(lines) == fleet.total("trips_total")
    commands = fleet.controls[0].session(fleet.day.stuck.session)["commands"]
    logged = [(line["id"], line["reason"]) for line in lines if line["session"] == fleet.day.stuck.session]
    assert logged == [(command["id"], command["reason"]) for command in commands]
    assert not any("\x1b" in server.log for server in fleet.servers)


def test_decisions_are_spans_in_the_agents_own_trace(fleet):
    def exported():
        requests = [ExportTraceServiceRequest.FromString(post.body) for post in fleet.exports]
        scopes = [scope for each in requests for resource in each.resource_spans for scope in resource.scope_spans]
        assert {scope.scope.name for scope in scopes} <= {"tripcoil"}
        return [(span, {a.key: a.value.string_value for a in span.attributes}) for s in scopes for span in s.spans]

    eventually(lambda: any(attributes["tripcoil.rule"] == "override.disable" for _, attributes in exported()))
    spans = {attributes["tripcoil.command.id"]: (span, attributes) for span, attributes in exported()}
    assert len(spans) == len(exported())
    for command in fleet.controls[0].session(fleet.day.stuck.session)["commands"]:
        span, _ = spans[command["id"]]
        place = command["trace_id"], command["span_id"], f"tripcoil {command['action']}"
        assert (span.trace_id.hex(), span.parent_span_id.hex(), span.name) == place
    moves = [
        (a["tripcoil.breaker.from"], a["tripcoil.breaker.to"]) for _, a in exported() if "tripcoil.breaker.to" in a
    ]
    assert moves == [("closed", "open")]


def test_what_the_doctor_finds_reaches_every_console_and_the_metrics_unasked(fleet):
    for server in fleet.controls:
        eventually(lambda server=server: "scrubbed" in server.as_operator("/v1/status")["blind_services"])
    for server in (fleet.collector, *fleet.controls):
        assert request(f"{server.control}/v1/doctor")[0] == 401
        (found,) = (each for each in server.as_operator("/v1/doctor") if each["service"] == "scrubbed")
        assert "placeholder_ids" in [each["code"] for each in found["findings"]]
    found = fleet.samples("trace_problems", service_name="scrubbed", problem="placeholder_ids", blinding="true")
    assert [[sample.value for sample in samples] for samples in (found[0], found[-1])] == [[1], [1]]
    for processor in fleet.servers[1:-2]:
        assert request(f"{processor.control}/v1/doctor", token=OPERATOR_TOKEN)[0] == 404
