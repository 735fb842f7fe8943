from billing import TASK, TOOLS
from exporter import export_traces
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool
from openinference.instrumentation import using_session
from openinference.instrumentation.haystack import HaystackInstrumentor

agent = Agent(chat_generator=OpenAIChatGenerator(model="gpt-4o-mini"), tools=[tool(each) for each in TOOLS])

HaystackInstrumentor().instrument(tracer_provider=export_traces())
with using_session("ticket-42"):
    result = agent.run([ChatMessage.from_user(TASK)])

print(result["last_message"].text)
