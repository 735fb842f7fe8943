from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec

from tests.frameworks.stories import TOOLS
from tripcoil.integrations.llama_index import guarded

LLM = OpenAI("gpt-4o-mini", additional_kwargs={"stream_options": {"include_usage": True}})


async def run(run):
    tools = await McpToolSpec(BasicMCPClient(run.mcp, timeout=300)).to_tool_list_async() if run.mcp else TOOLS

    async def answer(name, task, *own):
        agent = FunctionAgent(name=name, tools=[*tools, *own], llm=LLM, streaming=run.stream)
        return str(await (guarded(agent, run.guard) if run.guard else agent).run(task, max_iterations=99))

    async def ask_helper(request: str) -> str:
        """Ask the helper."""
        return await answer("helper", request)

    return await answer("billing", run.task, ask_helper)
