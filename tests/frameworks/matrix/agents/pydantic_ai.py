import os

from pydantic_ai import Agent, ModelRetry, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.mcp import MCPToolset

from tests.frameworks.stories import TOOLS


class ShowErrors(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, error, **call):
        raise ModelRetry(str(error)) if isinstance(error, ConnectionError) else error


async def drain(ctx, events):
    async for _ in events:
        pass


async def run(run):
    options = {"event_stream_handler": drain if run.stream else None, "usage_limits": UsageLimits(request_limit=99)}

    def build(name, *own):
        capabilities, toolsets = [ShowErrors()], [MCPToolset(run.mcp)] if run.mcp else []
        if prefix := os.getenv("TOOL_PREFIX"):
            toolsets = [each.prefixed(prefix) for each in toolsets]
        if run.guard:
            from tripcoil.integrations.pydantic_ai import GuardCapability

            capabilities.insert(0, GuardCapability(run.guard))
        tools = [*own, *([] if run.mcp else TOOLS)]
        return Agent(
            "openai:gpt-4o-mini", name=name, tools=tools, toolsets=toolsets, retries=50, capabilities=capabilities
        )

    async def ask_helper(request: str) -> str:
        """Ask the helper."""
        return (await build("helper").run(request, **options)).output

    return (await build("billing", ask_helper).run(run.task, conversation_id=run.ticket, **options)).output
