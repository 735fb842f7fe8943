from contextlib import nullcontext

from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai import FunctionChoiceBehavior
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.connectors.mcp import MCPStreamableHttpPlugin
from semantic_kernel.functions import KernelFunctionFromMethod, KernelPlugin, kernel_function

from tests.frameworks.stories import TOOLS

SERVICE = OpenAIChatCompletion("gpt-4o-mini")


def plugin(name, tools):
    return KernelPlugin(name=name, functions=[KernelFunctionFromMethod(kernel_function(each)) for each in tools])


async def run(run):
    def build(name, *own):
        behaviour = FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=50)
        plugins = [mcp or plugin("billing", TOOLS), *own]
        return ChatCompletionAgent(service=SERVICE, name=name, plugins=plugins, function_choice_behavior=behaviour)

    async def ask_helper(request: str) -> str:
        return str(await build("helper").get_response(request))

    async with MCPStreamableHttpPlugin("billing", run.mcp, load_prompts=False) if run.mcp else nullcontext() as mcp:
        agent = build("billing", plugin("team", [ask_helper]))
        if run.stream:
            return "".join([str(part) async for part in agent.invoke_stream(run.task)])
        return await agent.get_response(run.task)
