import os

import openlit
from billing import TOOLS
from exporter import export_traces
from openai import OpenAI
from openai_loop import run_agent

export_traces()
openlit.init(disable_metrics=True, disable_events=True, pricing_json=os.getenv("PRICES"))
with openlit.using_attributes({"session.id": "ticket-42"}):
    print(run_agent(OpenAI(), TOOLS))
