import asyncio

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.instrumentation.dispatcher import instrument_tags
from llama_index.core.memory import Memory
from llama_index.llms.openai import OpenAI

from tests.frameworks.scripted_model import call
from tests.integrations.drivers import stop_of
from tripcoil.integrations.llama_index import guarded


def agent_of(tools, kind=FunctionAgent, **options):
    return kind(tools=tools, llm=OpenAI("gpt-4o"), **options)


def answer(workflow, task, **options):
    async def run():
        handler = workflow.run(task, max_iterations=60, **options)
        async for _ in handler.stream_events():
            pass
        return str(await handler)

    return asyncio.run(run())


def build(guard, tools, stream=False, helper=None):
    async def ask_helper(request: str) -> str:
        """Ask the helper."""
        return str(await agent_of(helper).run(request))

    agent = guarded(agent_of([*tools, ask_helper] if helper else tools, streaming=stream), guard)
    return lambda task: answer(agent, task)


def delegate(brief):
    return call("ask_helper", request=brief)


def particular(stage):
    guard = stage.alone()
    step = 'Thought: I will search.\nAction: search_docs\nAction Input: {"query": "tax"}'
    with stage.model(lambda request: step) as model:
        stop_of(lambda: answer(guarded(agent_of(stage.tools(guard), ReActAgent), guard), "Find the tax rules."))
    assert stage.ran.pop("search_docs") <= 6 and len(model.requests) < 15

    agents = [agent_of(stage.tools(guard), name=name, description="A clerk.") for name in ("front", "back")]
    workflow = guarded(AgentWorkflow(agents, root_agent="front"), guard)
    script = [call("handoff", to_agent="back", reason="Tax."), *[call("search_docs", query="tax")] * 30]
    with stage.model(script):
        stop = stop_of(lambda: answer(workflow, "Find the tax rules.", memory=Memory.from_defaults("ticket-1")))
    assert (stop.command.session, stop.command.agent) == ("ticket-1", "back")

    guard.override("kill", tenant="bolt", ttl_seconds=600)
    with stage.model([]), instrument_tags({"tenant.id": "bolt"}):
        assert stop_of(lambda: answer(workflow, "Hello.")).command.rule == "override.kill"
