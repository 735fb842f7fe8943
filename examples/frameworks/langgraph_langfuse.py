from langfuse import Langfuse, propagate_attributes
from langfuse.langchain import CallbackHandler
from langgraph_agent import agent, task
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

Langfuse(public_key="unused", secret_key="unused", span_exporter=OTLPSpanExporter(), flush_interval=0.5)
with propagate_attributes(session_id="ticket-42"):
    result = agent.invoke(task, {"callbacks": [CallbackHandler()]})

print(result["messages"][-1].text)
