import asyncio
import os

from billing import TASK, TOOLS
from exporter import export_traces
from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner


def show_error_to_model(tool, args, tool_context, error):
    return {"error": str(error)}


model = LiteLlm("openai/gpt-4o-mini")
runner = InMemoryRunner(Agent(name="billing", model=model, tools=TOOLS, on_tool_error_callback=show_error_to_model))

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
export_traces()
asyncio.run(runner.run_debug(TASK, session_id="ticket-42"))
