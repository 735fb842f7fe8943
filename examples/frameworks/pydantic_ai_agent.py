"""A Pydantic AI agent, which two examples instrument."""

from billing import TOOLS
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import AbstractCapability


class ShowErrorsToModel(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, error, **call):
        raise ModelRetry(str(error))


agent = Agent("openai:gpt-4o-mini", name="billing", tools=TOOLS, retries=20, capabilities=[ShowErrorsToModel()])
