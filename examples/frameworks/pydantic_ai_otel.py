from billing import TASK
from exporter import export_traces
from pydantic_ai import Agent
from pydantic_ai_agent import agent

export_traces()
Agent.instrument_all()
result = agent.run_sync(TASK, conversation_id="ticket-42")

print(result.output)
