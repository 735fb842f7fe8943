import asyncio

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from tests.frameworks.matrix.agents.remote import tools_at
from tripcoil.integrations.crewai import guarded


def kickoff(run, role, task, *own):
    tools = [tool(each) for each in [*own, *tools_at(run.mcp)]]
    llm = LLM("gpt-4o-mini", stream=run.stream)
    agent = Agent(role=role, goal="Answer.", backstory="A clerk.", llm=llm, tools=tools, max_iter=60)
    crew = Crew(agents=[agent], tasks=[Task(description=task, expected_output="An answer.", agent=agent)])
    return (guarded(crew, run.guard) if run.guard else crew).kickoff().raw


async def run(run):
    def ask_helper(request: str) -> str:
        """Ask the helper."""
        return kickoff(run, "helper", request)

    return await asyncio.to_thread(kickoff, run, "billing", run.task, ask_helper)
