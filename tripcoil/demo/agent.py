"""An agent loop, instrumented with the OpenTelemetry SDK and subscribed through a Guard."""

import json
import secrets
import threading
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, StatusCode

from tripcoil import Blocked, Guard, Paused, Session, Stopped
from tripcoil.demo.scripts import Move, Script

MODEL = "gpt-4o"
OUTPUT_TOKENS = 80


def prompt_tokens(turn: int) -> int:
    """Each turn sends the whole transcript again, up to what fits the model's window."""
    return min(3000 + 250 * turn, 100_000)


class ScriptedAgent:
    def __init__(self, script: Script, otlp: str, control: str, pace: float, ending: threading.Event) -> None:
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

    def _ask_model(self, session: Session, move: Move | None) -> str:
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

    def _call_tool(self, move: Move, call_id: str) -> None:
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
