from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types

from tests.frameworks.stories import DELEGATE, TOOLS

MODEL = Gemini(model="gemini-2.5-flash")


def show_error(tool, args, tool_context, error):
    return {"error": str(error)}


async def run(run):
    def build(name, *own):
        reach = run.mcp and StreamableHTTPConnectionParams(url=run.mcp, timeout=300)
        tools = [McpToolset(connection_params=reach)] if reach else TOOLS
        return Agent(name=name, model=MODEL, tools=[*tools, *own], on_tool_error_callback=show_error)

    plugins = []
    if run.guard:
        from tripcoil.integrations.google_adk import GuardPlugin

        plugins = [GuardPlugin(run.guard)]
    app = App(name="billing", root_agent=build("billing", AgentTool(build(DELEGATE))), plugins=plugins)
    place = {"user_id": "customer", "session_id": run.ticket}
    config = RunConfig(streaming_mode=StreamingMode.SSE if run.stream else StreamingMode.NONE)
    message = types.Content(role="user", parts=[types.Part(text=run.task)])
    async with InMemoryRunner(app=app) as runner:
        await runner.session_service.create_session(app_name="billing", **place)
        last = [event async for event in runner.run_async(**place, new_message=message, run_config=config)][-1]
    return "stopped" if last.error_code == "TRIPCOIL_STOPPED" else last.content.parts[0].text
