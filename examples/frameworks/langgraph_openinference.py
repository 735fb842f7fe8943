from exporter import export_traces
from langgraph_agent import agent, task
from openinference.instrumentation.langchain import LangChainInstrumentor

LangChainInstrumentor().instrument(tracer_provider=export_traces())
result = agent.invoke(task, {"configurable": {"thread_id": "ticket-42"}})

print(result["messages"][-1].text)
