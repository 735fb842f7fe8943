from contextlib import nullcontext

from agents import Agent, RunConfig, Runner, function_tool, set_default_openai_client
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

from tests.frameworks.stories import DELEGATE, TOOLS

set_default_openai_client(AsyncOpenAI(), use_for_tracing=False)  # the example's connections are of another event loop


async def run(run):
    runner = Runner
    if run.guard:
        from tripcoil.integrations.openai_agents import GuardedRunner

        runner = GuardedRunner(run.guard)
    reach = {"url": run.mcp, "timeout": 300}
    async with (
        MCPServerStreamableHttp(reach, True, client_session_timeout_seconds=300) if run.mcp else nullcontext() as mcp
    ):
        tools = [] if mcp else [function_tool(each) for each in TOOLS]
        helper = Agent("helper", model="gpt-4o-mini", tools=tools, mcp_servers=[mcp] if mcp else [])
        agent = helper.clone(name="billing", tools=[*tools, helper.as_tool(DELEGATE, "Ask the helper.", max_turns=99)])
        options = {"max_turns": 99, "run_config": RunConfig(group_id=run.ticket)}
        if not run.stream:
            return (await runner.run(agent, run.task, **options)).final_output
        result = runner.run_streamed(agent, run.task, **options)
        async for _ in result.stream_events():
            pass
        return result.final_output
