import os

import logfire
from agents import Agent, Runner, function_tool, set_trace_processors
from billing import TASK, TOOLS

agent = Agent("billing", model="gpt-4o-mini", tools=[function_tool(tool) for tool in TOOLS])
set_trace_processors([])  # nothing goes to OpenAI's dashboard

os.environ["OTEL_BSP_SCHEDULE_DELAY"] = "500"
logfire.configure(send_to_logfire="if-token-present", console=False)
logfire.instrument_openai_agents()
with logfire.set_baggage(**{"gen_ai.conversation.id": "ticket-42"}):
    result = Runner.run_sync(agent, TASK, max_turns=50)

print(result.final_output)
