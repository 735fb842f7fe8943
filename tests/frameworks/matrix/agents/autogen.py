from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient
from autogen_ext.tools.mcp import StreamableHttpServerParams, mcp_server_tools

from tests.frameworks.stories import DELEGATE, TOOLS


async def run(run):
    usage = {"stream_options": {"include_usage": True}} if run.stream else {}
    client = OpenAIChatCompletionClient(model="gpt-4o-mini", **usage)
    tools = await mcp_server_tools(StreamableHttpServerParams(url=run.mcp, timeout=300)) if run.mcp else TOOLS

    def build(name, *own):
        return AssistantAgent(
            name, client, tools=[*tools, *own], max_tool_iterations=50, model_client_stream=run.stream
        )

    helper = AgentTool(build(DELEGATE), return_value_as_last_message=True)
    return (await build("billing", helper).run(task=run.task)).messages[-1].content
