from agents import Agent, Runner, function_tool
from billing import TASK, TOOLS
from exporter import export_traces
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

agent = Agent("billing", model="gpt-4o-mini", tools=[function_tool(tool) for tool in TOOLS])

OpenAIAgentsInstrumentor().instrument(tracer_provider=export_traces())
with using_session("ticket-42"):
    result = Runner.run_sync(agent, TASK, max_turns=50)

print(result.final_output)
