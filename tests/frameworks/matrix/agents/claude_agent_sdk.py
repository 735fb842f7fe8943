import asyncio
import inspect
import json

import claude_agent_sdk as sdk

from tests.frameworks.stories import TOOLS
from tripcoil.integrations.claude_agent_sdk import guarded

AT_ONCE = asyncio.Semaphore(4)  # each run is a process


def as_tool(function):
    async def call(arguments):
        return {"content": [{"type": "text", "text": json.dumps(function(**arguments))}]}

    return sdk.tool(function.__name__, "A tool.", dict.fromkeys(inspect.signature(function).parameters, str))(call)


async def run(run):
    plain = sdk.create_sdk_mcp_server("billing", tools=[as_tool(each) for each in TOOLS])
    options = sdk.ClaudeAgentOptions(
        model="claude-sonnet-4-5",
        tools=["Agent"],
        agents={"helper": sdk.AgentDefinition("A clerk.", "Answer.")},
        mcp_servers={"billing": {"type": "http", "url": run.mcp} if run.mcp else plain},
        allowed_tools=["mcp__billing", "Agent"],
        env={"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"},
    )
    options = guarded(options, run.guard) if run.guard else options
    async with AT_ONCE:
        return [message async for message in sdk.query(prompt=run.task, options=options)][-1].result
