from contextlib import nullcontext

import dspy
import mcp

from tests.frameworks.stories import TOOLS


async def run(run):
    def build(*own):
        return dspy.ReAct("question -> answer", tools=[*tools, *own], max_iters=60)

    async def ask_helper(request: str) -> str:
        """Ask the helper."""
        return (await build().acall(question=request)).answer

    async with mcp.Client(run.mcp) if run.mcp else nullcontext() as client:
        listed = (await client.list_tools()).tools if client else ()
        tools = [dspy.Tool.from_mcp_tool(client, each) for each in listed] or TOOLS
        if run.stream:
            parts = dspy.streamify(build(ask_helper), is_async_program=True)(question=run.task)
            return [part async for part in parts][-1].answer
        return (await build(ask_helper).acall(question=run.task)).answer
