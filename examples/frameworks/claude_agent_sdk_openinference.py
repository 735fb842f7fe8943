import asyncio
import json

import claude_agent_sdk as sdk
from billing import TASK, fetch_invoice
from exporter import export_traces
from openinference.instrumentation import using_session
from openinference.instrumentation.claude_agent_sdk import ClaudeAgentSDKInstrumentor


@sdk.tool("fetch_invoice", "Fetch one invoice.", {"id": str})
async def fetch(arguments):
    return {"content": [{"type": "text", "text": json.dumps(fetch_invoice(**arguments))}]}


servers = {"billing": sdk.create_sdk_mcp_server("billing", tools=[fetch])}
options = sdk.ClaudeAgentOptions(
    model="claude-sonnet-4-5", tools=[], mcp_servers=servers, allowed_tools=["mcp__billing"]
)

ClaudeAgentSDKInstrumentor().instrument(tracer_provider=export_traces())


async def main():
    with using_session("ticket-42"):
        messages = [message async for message in sdk.query(prompt=TASK, options=options)]
    print(messages[-1].result)


asyncio.run(main())
