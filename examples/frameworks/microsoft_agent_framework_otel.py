import asyncio

from agent_framework import Agent
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from billing import TASK, TOOLS
from exporter import export_traces
from session_id import SessionId, session_id

limits = {"max_consecutive_errors_per_request": 20}
agent = Agent(OpenAIChatCompletionClient("gpt-4o-mini", function_invocation_configuration=limits), tools=TOOLS)

export_traces().add_span_processor(SessionId())
enable_instrumentation(enable_sensitive_data=True)
session_id.set("ticket-42")
print(asyncio.run(agent.run(TASK)))
