import asyncio

from smolagents import OpenAIModel, ToolCallingAgent, tool

from tests.frameworks.matrix.agents.remote import tools_at
from tests.frameworks.stories import DELEGATE
from tripcoil.integrations.smolagents import guarded


async def run(run):
    def build(name, **options):
        tools = [tool(each) for each in tools_at(run.mcp)]
        options |= {"name": name, "description": "A clerk.", "stream_outputs": run.stream, "max_steps": 60}
        return ToolCallingAgent(tools, OpenAIModel("gpt-4o-mini"), verbosity_level=-1, **options)

    agent = build("billing", managed_agents=[build(DELEGATE)])
    return await asyncio.to_thread((guarded(agent, run.guard) if run.guard else agent).run, run.task)
