import os

import openlit
from exporter import export_traces

export_traces()
openlit.init(disable_metrics=True, disable_events=True, pricing_json=os.getenv("PRICES"))
from langgraph_agent import agent, task  # noqa: E402

with openlit.using_attributes({"session.id": "ticket-42"}):
    result = agent.invoke(task)

print(result["messages"][-1].text)
