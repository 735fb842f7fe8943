import os

import mlflow
from langgraph_agent import agent, task

os.environ.update(OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf", OTEL_BSP_SCHEDULE_DELAY="500")
mlflow.langchain.autolog()
result = agent.invoke(task, {"configurable": {"thread_id": "ticket-42"}})

print(result["messages"][-1].text)
