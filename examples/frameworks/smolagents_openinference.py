from billing import TASK, TOOLS
from exporter import export_traces
from openinference.instrumentation import using_session
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import OpenAIModel, ToolCallingAgent, tool

agent = ToolCallingAgent([tool(each) for each in TOOLS], OpenAIModel("gpt-4o-mini"), name="billing", verbosity_level=0)

SmolagentsInstrumentor().instrument(tracer_provider=export_traces())
with using_session("ticket-42"):
    print(agent.run(TASK))
