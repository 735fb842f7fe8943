import asyncio

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from tests.frameworks.scripted_model import call
from tests.integrations.drivers import stop_of
from tripcoil.integrations.crewai import guarded


def agent_of(tools, role="billing", stream=False, **options):
    tools, llm = [tool(each) for each in tools], LLM("gpt-4o", stream=stream)
    return Agent(role=role, goal="Answer.", backstory="A clerk.", llm=llm, tools=tools, max_iter=60, **options)


def crew_of(*agents, **options):
    task = Task(description="{task}", expected_output="An answer.", agent=agents[0])
    return Crew(agents=list(agents), tasks=[task], **options)


def build(guard, tools, stream=False, helper=None):
    agents = [
        agent_of(tools, stream=stream, allow_delegation=bool(helper)),
        *((helper and [agent_of(helper, "helper")]) or []),
    ]
    crew = guarded(crew_of(*agents), guard)
    return lambda task: crew.kickoff({"task": task}).raw


def delegate(brief):
    return call("delegate_work_to_coworker", task=brief, context="None.", coworker="helper")


def particular(stage):
    """Each way to start a run is guarded, and so are results from the cache."""
    guard, inputs = stage.alone("{budgets: {steps: 2}}"), {"task": "Find the tax rules."}

    def crew(**options):
        return guarded(crew_of(agent_of(stage.tools(guard)), **options), guard)

    for start in (
        lambda: crew(cache=True).kickoff(inputs),
        lambda: crew().kickoff_for_each([inputs]),
        lambda: asyncio.run(crew().akickoff(inputs)),
        lambda: list(crew(stream=True).kickoff(inputs)),
        lambda: guarded(agent_of(stage.tools(guard)), guard).kickoff(inputs["task"]),
    ):
        with stage.model(lambda request: call("search_docs", query="tax") if request.tools else "No.") as model:
            assert stop_of(start).command.rule == "budget.steps"
        assert len(model.requests) == 4

    with stage.model([*(call("fetch_invoice", id=str(number)) for number in range(4)), "Done."]):
        assert crew_of(agent_of(stage.tools(guard))).kickoff(inputs).raw == "Done.", (
            "a crew with no Guard is left alone"
        )
