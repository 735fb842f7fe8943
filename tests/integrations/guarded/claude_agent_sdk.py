import asyncio
import inspect

import claude_agent_sdk as sdk

import tripcoil
from tests.frameworks.scripted_model import call
from tripcoil.integrations.claude_agent_sdk import guarded

SWITCHES_MODELS = False


def as_tool(function):
    async def run(arguments):
        return {"content": [{"type": "text", "text": function(**arguments)}]}

    return sdk.tool(function.__name__, "A tool.", dict.fromkeys(inspect.signature(function).parameters, str))(run)


def options_of(guard, tools, env=None, **more):
    options = sdk.ClaudeAgentOptions(
        model="claude-sonnet-4-5",
        tools=["Agent"],
        agents={"helper": sdk.AgentDefinition("A clerk.", "Answer.")},
        mcp_servers={"billing": sdk.create_sdk_mcp_server("billing", tools=[as_tool(each) for each in tools])},
        allowed_tools=["mcp__billing", "Agent"],
        env={
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
            **(env or {}),
        },
        **more,
    )
    return guarded(options, guard)


def build(guard, tools, stream=False, helper=None):
    async def run(task):
        messages = [each async for each in sdk.query(prompt=task, options=options)]
        assert stream == any(isinstance(each, sdk.StreamEvent) for each in messages)
        return messages[-1].result

    options = options_of(guard, tools, include_partial_messages=stream)
    return lambda task: asyncio.run(run(task))


def delegate(brief):
    return call("Agent", description="Search", prompt=brief, subagent_type="helper")


def particular(stage):
    """A client goes on after a stop, and its user is the one on Claude Code's own telemetry."""
    guard = stage.alone()

    async def turn(client, prompt):
        await client.query(prompt)
        try:
            return [each async for each in client.receive_response()][-1].result
        except tripcoil.Stopped as stop:
            return stop.command.rule

    async def converse():
        options = options_of(guard, stage.tools(guard), {"OTEL_RESOURCE_ATTRIBUTES": "user.id=ann"})
        async with sdk.ClaudeSDKClient(options) as client:
            assert await turn(client, "Find the tax rules.") == "repeat"
            assert await turn(client, "Never mind.") == "Done."
            guard.override("kill", user="ann", ttl_seconds=600)
            assert await turn(client, "Once more.") == "override.kill"

    with stage.model(
        lambda request: "Done." if "Never mind" in request.text else call("search_docs", query="tax")
    ) as model:
        asyncio.run(converse())
    assert "Once more" not in model.requests[-1].text
