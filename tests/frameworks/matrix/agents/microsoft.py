from contextlib import nullcontext

from agent_framework import Agent, MCPStreamableHTTPTool
from agent_framework.openai import OpenAIChatCompletionClient

from tests.frameworks.stories import DELEGATE, TOOLS

CLIENT = OpenAIChatCompletionClient(
    "gpt-4o-mini", function_invocation_configuration={"max_consecutive_errors_per_request": 50}
)


async def run(run):
    async with MCPStreamableHTTPTool("billing", run.mcp, load_prompts=False) if run.mcp else nullcontext() as mcp:
        tools = [mcp] if mcp else TOOLS
        helper = Agent(CLIENT, name="helper", tools=tools).as_tool(name=DELEGATE, arg_name="request")
        agent = Agent(CLIENT, name="billing", tools=[*tools, helper])
        if run.stream:
            return "".join([update.text async for update in agent.run(run.task, stream=True)])
        return await agent.run(run.task)
