import os

import logfire
from billing import TASK
from pydantic_ai_agent import agent

os.environ["OTEL_BSP_SCHEDULE_DELAY"] = "500"
logfire.configure(send_to_logfire="if-token-present", console=False)
logfire.instrument_pydantic_ai()
result = agent.run_sync(TASK, conversation_id="ticket-42")

print(result.output)
