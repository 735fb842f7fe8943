from agno.agent import Agent
from agno.models.openai import OpenAIChat
from billing import TASK, TOOLS
from exporter import export_traces
from openinference.instrumentation.agno import AgnoInstrumentor

agent = Agent(name="billing", model=OpenAIChat("gpt-4o-mini"), tools=TOOLS, telemetry=False)

AgnoInstrumentor().instrument(tracer_provider=export_traces())
result = agent.run(TASK, session_id="ticket-42")

print(result.content)
