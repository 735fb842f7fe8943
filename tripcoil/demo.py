"""Scripted agents for `tripcoil demo`. The model is a script; the spans, the server and the Guard are real."""

import json
import random
import secrets
import threading
from contextlib import AbstractContextManager
from typing import Any

from msgspec import Struct
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, StatusCode

from tripcoil import Blocked, Guard, Paused, Session, Stopped

POLICY = """
version: demo
loops: {embeddings: null}   # the demo downloads nothing
workflows:
  support:
    budgets: {steps: 6}
    tools: {issue_refund: {risk: R4, approval: required}}
    fallback: escalate
services:
  payments: {tools: [charge_card], failures: 3, cooldown: 10m}
"""
HEALTHY_STEPS = 40
ENDLESS = 1000

_GOODS = ["toner", "pallets", "cabling", "catering", "licences", "freight", "repairs", "training", "signage", "fuel"]
_TOWNS = ["Leeds", "Porto", "Ghent", "Turin", "Malmö", "Graz", "Lille", "Brno", "Cork", "Tartu", "Basel", "Split"]
MODEL = "gpt-4o"
OUTPUT_TOKENS = 80


class ScriptedCall(Struct):
    tool: str
    arguments: dict[str, Any]
    result: str
    fails: bool = False


class AgentScript(Struct):
    session: str
    workflow: str
    task: str
    moves: list[ScriptedCall]
    tenant: str = "acme"
    subscribed: bool = True


def broken_tool() -> AgentScript:
    move = ScriptedCall("fetch_invoice", {"id": "INV-7"}, "ledger shard 4 is not mounted", fails=True)
    return AgentScript(
        "invoice-inv-7", "billing", "Why was invoice INV-7 not paid?", [*_orders(2, 7), *[move] * ENDLESS]
    )


def long_healthy_job() -> AgentScript:
    return AgentScript("month-end-close", "reconciliation", "Reconcile this month's orders.", _orders(HEALTHY_STEPS, 1))


def others() -> list[AgentScript]:
    """One of each thing that an operator meets in the console."""
    hits = "1. Returns and exchanges  2. Shipping times  3. Gift cards  4. Contact us"
    wordings = ["refund policy for annual plans", "annual plan refund policy", "refund rules annual plan"]
    searches = [ScriptedCall("search_kb", {"query": f"{wordings[n % 3]}{'?' * (n // 3)}"}, hits) for n in range(24)]
    refund = ScriptedCall("issue_refund", {"order": "PO-2107", "amount": 480}, "refunded")
    charge = [
        ScriptedCall("charge_card", {"order": f"PO-31{n}0"}, "503 Service Unavailable", fails=True) for n in range(5)
    ]
    return [
        AgentScript("research-311", "research", "Find the refund rules.", [*_orders(3, 2), *searches], "globex", False),
        AgentScript("ticket-4812", "support", "Please refund order PO-2107.", [*_orders(2, 3), refund], "globex"),
        AgentScript("ticket-4815", "support", "Where are all my orders?", _orders(12, 4), "initech"),
        AgentScript("ticket-4816", "support", "Has my order shipped?", _orders(3, 5), "initech"),
        AgentScript("renewals-eu", "billing", "Charge this week's renewals.", [*_orders(4, 6), *charge]),
    ]


def _orders(count: int, seed: int) -> list[ScriptedCall]:
    chance = random.Random(seed)
    moves = []
    for number in chance.sample(range(1000, 9999), count):
        goods = " and ".join(chance.sample(_GOODS, 2))
        found = f"{goods} for the {chance.choice(_TOWNS)} office, {chance.uniform(40, 9000):.2f} EUR"
        moves.append(ScriptedCall("read_order", {"id": f"PO-{number}"}, found))
    return moves


def prompt_tokens(turn: int) -> int:
    """Each turn sends the whole transcript again, up to what fits the model's window."""
    return min(3000 + 250 * turn, 100_000)


class ScriptedAgent:
    def __init__(self, script: AgentScript, otlp: str, control: str, pace: float, ending: threading.Event) -> None:
        self.script = script
        self.lines: list[tuple[str, str]] = []  # what happened, and in what words
        self.turns = 0
        self.finished = False
        self.halt: Stopped | Paused | None = None
        self._pace, self._ending = pace, ending  # seconds before each move; set at Ctrl-C
        # With its own loop rules on, a Guard would act before the server could.
        self._guard = Guard(control if script.subscribed else None, local_loops=False)
        self._provider = TracerProvider(resource=Resource({"service.name": script.workflow}))
        exporter = OTLPSpanExporter(f"{otlp}/v1/traces")
        half_a_move = pace / 2 * 1000
        self._provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=half_a_move))
        self._tracer = self._provider.get_tracer("demo-agent")

    def run(self) -> None:
        script = self.script
        session = self._guard.session(script.session, workflow=script.workflow, tenant=script.tenant)
        with self._guard, session, self._span("invoke_agent", script.workflow, {}):
            try:
                for move in script.moves:
                    if self._ending.wait(self._pace):
                        break
                    self._call_tool(move, self._ask_model(session, move))
                else:
                    self._ask_model(session, None)
                    self.finished = True
            except (Stopped, Paused) as halt:
                self.halt = halt
                self.lines.append((halt.command.action, halt.command.reason))
        self._provider.shutdown()

    def _ask_model(self, session: Session, move: ScriptedCall | None) -> str:
        call_id, tokens = f"call_{secrets.token_hex(8)}", prompt_tokens(self.turns)
        usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": OUTPUT_TOKENS}
        with session.model_call(MODEL) as call, self._span("chat", MODEL, {"gen_ai.request.model": MODEL}) as span:
            if call.advice and not call.last_turn:
                self.lines.append(("nudge", call.advice))
            part: dict[str, Any] = {"type": "text", "content": "Here is what I found."}
            if move and call.offers(move.tool):
                part = {"type": "tool_call", "id": call_id, "name": move.tool, "arguments": move.arguments}
            span.set_attributes(usage | {"gen_ai.output.messages": _messages("assistant", part)})
            if not self.turns:
                asked = _messages("user", {"type": "text", "content": self.script.task})
                span.set_attribute("gen_ai.input.messages", asked)
            call.record(input_tokens=tokens, output_tokens=OUTPUT_TOKENS)
            self.turns += 1
        return call_id

    def _call_tool(self, move: ScriptedCall, call_id: str) -> None:
        @self._guard.tool(name=move.tool)
        def tool(**arguments: Any) -> str:
            if move.fails:
                raise OSError(move.result)
            return move.result

        shown = f"{move.tool}({', '.join(map(str, move.arguments.values()))})"
        attributes = {
            "gen_ai.tool.name": move.tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(move.arguments),
        }
        with self._span("execute_tool", move.tool, attributes) as span:
            try:
                result = tool(**move.arguments)
                self.lines.append(("ok", f"{shown}  {result}"))
            except OSError as error:
                result = str(error)
                span.set_status(StatusCode.ERROR, result)
                self.lines.append(("error", f"{shown}  {result}"))
            except Blocked as refusal:
                result = str(refusal)
                self.lines.append(("block", f"{shown}  not run"))
            except (Paused, Stopped) as halt:
                span.set_attribute("gen_ai.tool.call.result", str(halt))
                raise
            span.set_attribute("gen_ai.tool.call.result", result)

    def _span(self, operation: str, name: str, attributes: dict[str, Any]) -> AbstractContextManager[Span]:
        shared = {"gen_ai.conversation.id": self.script.session, "tripcoil.tenant": self.script.tenant}
        return self._tracer.start_as_current_span(
            f"{operation} {name}",
            attributes={"gen_ai.operation.name": operation, **shared, **attributes},
            record_exception=False,
            set_status_on_exception=False,
        )


def _messages(role: str, part: dict[str, Any]) -> str:
    return json.dumps([{"role": role, "parts": [part]}])
