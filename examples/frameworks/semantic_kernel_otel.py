import asyncio
import os

from billing import TASK, TOOLS
from exporter import export_traces
from session_id import SessionId, session_id

os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"
export_traces().add_span_processor(SessionId())
session_id.set("ticket-42")


async def main():
    from semantic_kernel.agents import ChatCompletionAgent
    from semantic_kernel.connectors.ai import FunctionChoiceBehavior
    from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
    from semantic_kernel.functions import KernelFunctionFromMethod, KernelPlugin, kernel_function

    functions = [KernelFunctionFromMethod(kernel_function(tool)) for tool in TOOLS]
    agent = ChatCompletionAgent(
        service=OpenAIChatCompletion("gpt-4o-mini"),
        name="billing",
        plugins=[KernelPlugin(name="billing", functions=functions)],
        function_choice_behavior=FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=50),
    )
    print(await agent.get_response(TASK))


asyncio.run(main())
