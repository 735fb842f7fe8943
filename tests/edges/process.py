"""An agent for `tripcoil run` to start. It exports with the real SDK, as the environment tells it to."""

import json
import signal
import subprocess
import sys
import time
from uuid import uuid4

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

behaviour, session = sys.argv[1:]
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(timeout=1)))
tracer = provider.get_tracer("test")


def span(operation, name, session, **attributes):
    attributes |= {"operation.name": operation, "conversation.id": session, "agent.name": name}
    return tracer.start_as_current_span(
        operation, attributes={f"gen_ai.{key}": value for key, value in attributes.items()}
    )


def fetch(subject, agent="lead", session=session):
    content = {"tool.call.arguments": json.dumps({"id": subject}), "tool.call.result": f"The text of {subject[::-1]}"}
    with span("execute_tool", agent, session, **content, **{"tool.name": "fetch", "tool.call.id": uuid4().hex}):
        time.sleep(0.002)


def work(**where):
    """Healthy work, for several grace periods."""
    for _ in range(40):
        fetch("".join(chr(ord(digit) + 55) if digit.isdigit() else digit for digit in uuid4().hex[:9]), **where)
        time.sleep(0.05)


def loop(times, agent="lead"):
    for _ in range(times):
        fetch("the same", agent)


with span("invoke_agent", "lead", session):
    if behaviour == "deaf":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.run(["sh", "-c", "sleep 60 > /dev/null 2>&1 & echo $!"], start_new_session=True)
        for _ in range(600):
            loop(1)
            time.sleep(0.05)
    elif behaviour == "hangs":
        loop(1)
        time.sleep(60)
    elif behaviour == "healthy":
        work()
    elif behaviour == "loses a helper":
        with span("invoke_agent", "helper", session):
            loop(11, "helper")
        with span("invoke_agent", "helper", session):
            work(agent="helper")
    else:
        loop(11)
if behaviour == "moves on":
    with span("invoke_agent", "lead", f"{session}-next"):
        work(session=f"{session}-next")
elif behaviour == "rests":
    time.sleep(2)
