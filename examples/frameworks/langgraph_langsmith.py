import os

from exporter import export_traces
from langchain_core.tracers.langchain import wait_for_all_tracers
from langgraph_agent import agent, task

os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
export_traces()
result = agent.invoke(task, {"configurable": {"thread_id": "ticket-42"}})
wait_for_all_tracers()

print(result["messages"][-1].text)
