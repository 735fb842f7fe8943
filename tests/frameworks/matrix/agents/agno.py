from contextlib import nullcontext

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.tools.mcp import MCPTools

from tests.frameworks.stories import TOOLS


async def run(run):
    def build(name, *own):
        return Agent(
            name=name, model=OpenAIChat("gpt-4o-mini"), tools=[*own, *([mcp] if mcp else TOOLS)], telemetry=False
        )

    async def ask_helper(request: str) -> str:
        """Ask the helper."""
        return (await build("helper").arun(request, session_id=run.ticket)).content

    async with MCPTools(url=run.mcp, timeout_seconds=300) if run.mcp else nullcontext() as mcp:
        reply = build("billing", ask_helper).arun(run.task, session_id=run.ticket, stream=run.stream)
        return "".join([str(part.content or "") async for part in reply]) if run.stream else (await reply).content
