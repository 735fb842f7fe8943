import os

import logfire
from billing import TOOLS
from openai import OpenAI
from openai_loop import run_agent

os.environ["OTEL_BSP_SCHEDULE_DELAY"] = "500"
logfire.configure(send_to_logfire="if-token-present", console=False)
logfire.instrument_openai()
with logfire.set_baggage(**{"gen_ai.conversation.id": "ticket-42"}):
    print(run_agent(OpenAI(), TOOLS))
