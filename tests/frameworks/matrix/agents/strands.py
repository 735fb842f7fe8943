import asyncio
from contextlib import nullcontext

from mcp.client.streamable_http import streamable_http_client
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.tools.mcp import MCPClient

from tests.frameworks.stories import DELEGATE, TOOLS


def play(run):
    def build(name, tools, **options):
        if run.guard:
            from tripcoil.integrations.strands import GuardPlugin

            options["plugins"] = [GuardPlugin(run.guard)]
        return Agent(OpenAIModel(model_id="gpt-4o-mini"), tools=tools, name=name, callback_handler=None, **options)

    with MCPClient(lambda: streamable_http_client(run.mcp), startup_timeout=300) if run.mcp else nullcontext() as mcp:
        tools = mcp.list_tools_sync() if mcp else [tool(each) for each in TOOLS]
        helper = build("helper", tools).as_tool(name=DELEGATE, description="Ask the helper.")
        return build("billing", [*tools, helper], trace_attributes={"session.id": run.ticket})(run.task)


async def run(run):
    return await asyncio.to_thread(play, run)
