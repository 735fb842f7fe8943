import os

from billing import TOOLS
from exporter import export_traces
from openai import OpenAI
from openai_loop import run_agent
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from session_id import SessionId, session_id

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
export_traces().add_span_processor(SessionId())
OpenAIInstrumentor().instrument()
session_id.set("ticket-42")
print(run_agent(OpenAI(), TOOLS))
