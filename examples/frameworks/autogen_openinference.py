import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from billing import TASK, TOOLS
from exporter import export_traces
from openinference.instrumentation import using_session
from openinference.instrumentation.autogen_agentchat import AutogenAgentChatInstrumentor

agent = AssistantAgent("billing", OpenAIChatCompletionClient(model="gpt-4o-mini"), tools=TOOLS, max_tool_iterations=50)

AutogenAgentChatInstrumentor().instrument(tracer_provider=export_traces())
with using_session("ticket-42"):
    result = asyncio.run(agent.run(task=TASK))

print(result.messages[-1].content)
