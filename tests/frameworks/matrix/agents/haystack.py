import asyncio

from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool
from haystack_integrations.tools.mcp import MCPToolset, StreamableHttpServerInfo

from tests.frameworks.stories import TOOLS


def answer(run, task, *own):
    usage = {"stream_options": {"include_usage": True}} if run.stream else {}
    generator = OpenAIChatGenerator(model="gpt-4o-mini", generation_kwargs=usage)
    remote = [MCPToolset(StreamableHttpServerInfo(url=run.mcp), connection_timeout=300)] if run.mcp else []
    agent = Agent(chat_generator=generator, tools=[*remote, *map(tool, [*own, *([] if remote else TOOLS)])])
    ignore = (lambda chunk: None) if run.stream else None
    try:
        return agent.run([ChatMessage.from_user(task)], streaming_callback=ignore)["last_message"].text
    finally:
        for each in remote:
            each.close()


async def run(run):
    def ask_helper(request: str) -> str:
        """Ask the helper."""
        return answer(run, request)

    return await asyncio.to_thread(answer, run, run.task, ask_helper)
