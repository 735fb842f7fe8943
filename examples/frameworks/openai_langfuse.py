from billing import TOOLS
from langfuse import Langfuse, observe, propagate_attributes
from langfuse.openai import OpenAI
from openai_loop import run_agent
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

Langfuse(public_key="unused", secret_key="unused", span_exporter=OTLPSpanExporter(), flush_interval=0.5)


@observe(as_type="agent")
def billing():
    return run_agent(OpenAI(), [observe(tool, as_type="tool") for tool in TOOLS])


with propagate_attributes(session_id="ticket-42"):
    print(billing())
