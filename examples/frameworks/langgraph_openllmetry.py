from langgraph_agent import agent, task
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from traceloop.sdk import Traceloop
from traceloop.sdk.instruments import Instruments

to_tripcoil = BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=500)
Traceloop.init(app_name="billing", processor=to_tripcoil, instruments={Instruments.LANGCHAIN})
result = agent.invoke(task, {"configurable": {"thread_id": "ticket-42"}})

print(result["messages"][-1].text)
