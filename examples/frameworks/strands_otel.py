from billing import TASK, TOOLS
from exporter import export_traces
from strands import Agent, tool
from strands.models.openai import OpenAIModel

model, tools = OpenAIModel(model_id="gpt-4o-mini"), [tool(each) for each in TOOLS]

export_traces()
agent = Agent(model, tools=tools, name="billing", trace_attributes={"session.id": "ticket-42"})

agent(TASK)
