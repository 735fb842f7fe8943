import asyncio
import os

from google.adk import apps
from google.adk.agents import Agent, LoopAgent, ParallelAgent, RunConfig, SequentialAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.genai import types
from pydantic import BaseModel

from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import MODEL, Ending
from tripcoil.integrations.google_adk import STOPPED, GuardPlugin


def instrument(provider):
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"


def show_error(tool, args, tool_context, error):
    return {"error": str(error)}


class App:
    def __init__(self, guard, url, tools, session, helper=None, metadata=None):
        model = Gemini(model=MODEL, base_url=url.removesuffix("/v1"))
        if helper:
            tools = [*tools, AgentTool(Agent(name="helper", model=model, tools=helper))]
        agent = Agent(name="billing", model=model, tools=tools, on_tool_error_callback=show_error)
        self.runner = InMemoryRunner(app=apps.App(name="shop", root_agent=agent, plugins=[GuardPlugin(guard)]))
        self.metadata = dict(metadata or {})
        user = self.metadata.pop("user.id", "ann")
        self.place, self.asked, self.loop = {"user_id": user, "session_id": session}, [], asyncio.new_event_loop()
        self.loop.run_until_complete(self.runner.session_service.create_session(app_name="shop", **self.place))

    def run(self, prompt, stream=False):
        return self.loop.run_until_complete(self.send([types.Part(text=prompt)], stream))

    def resume(self):
        answers = [
            types.FunctionResponse(id=each.id, name=each.name, response={"confirmed": True}) for each in self.asked
        ]
        return self.loop.run_until_complete(self.send([types.Part(function_response=each) for each in answers], False))

    async def send(self, parts, stream):
        config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        config.custom_metadata = self.metadata
        message = types.Content(role="user", parts=parts)
        events = [event async for event in self.runner.run_async(**self.place, new_message=message, run_config=config)]
        self.asked = [call for event in events for call in event.get_function_calls() if call.name.startswith("adk_")]
        if self.asked:
            return Ending("paused", rule=self.asked[0].args["toolConfirmation"]["payload"]["tripcoil"]["rule"])
        last = events[-1]
        if last.error_code == STOPPED:
            kept = await self.runner.session_service.get_session(app_name="shop", **self.place)
            return Ending("stopped", last.content.parts[0].text, last.custom_metadata["tripcoil"]["rule"], kept.events)
        assert not last.error_code, last
        return Ending("done", last.content.parts[0].text)


def particular(stage):
    """A stop ends a LoopAgent, which would otherwise start the stuck agent again."""
    guard = stage.alone()
    with ScriptedModel(lambda request: call("search_docs", query="tax") if request.tools else "Stuck.") as model:
        worker = Agent(name="worker", model=Gemini(model=MODEL, base_url=model.url[:-3]), tools=stage.tools(guard))
        root = LoopAgent(name="loop", sub_agents=[worker], max_iterations=5)
        runner = InMemoryRunner(app=apps.App(name="shop", root_agent=root, plugins=[GuardPlugin(guard)]))
        events = asyncio.run(runner.run_debug("Look up tax.", quiet=True))
    assert [event.error_code for event in events if event.error_code] == [STOPPED]
    assert_a_stop_is_not_read_as_structured_output(stage)
    assert_a_stop_is_the_last_event_of_a_team(stage)


class Report(BaseModel):
    sent: bool


def assert_a_stop_is_not_read_as_structured_output(stage):
    guard = stage.alone()
    with ScriptedModel(lambda request: call("search_docs", query="tax") if request.tools else "Stuck.") as model:
        llm = Gemini(model=MODEL, base_url=model.url[:-3])
        root = Agent(name="worker", model=llm, tools=stage.tools(guard), output_schema=Report, output_key="report")
        runner = InMemoryRunner(app=apps.App(name="shop", root_agent=root, plugins=[GuardPlugin(guard)]))
        last = asyncio.run(runner.run_debug("Look up tax.", quiet=True))[-1]
    assert (last.error_code, last.custom_metadata["answer"]) == (STOPPED, "Stuck.")


def assert_a_stop_is_the_last_event_of_a_team(stage):
    guard = stage.alone()
    with ScriptedModel(lambda request: call("search_docs", query="tax") if request.tools else "Text.") as model:
        llm = Gemini(model=MODEL, base_url=model.url[:-3])
        for tools, code in [(stage.tools(guard), STOPPED), ([], None)]:
            readers = [Agent(name="stuck", model=llm, tools=tools), Agent(name="reader", model=llm)]
            steps = [ParallelAgent(name="readers", sub_agents=readers), Agent(name="writer", model=llm)]
            root = SequentialAgent(name="team", sub_agents=steps)
            runner = InMemoryRunner(app=apps.App(name="shop", root_agent=root, plugins=[GuardPlugin(guard)]))
            events = asyncio.run(runner.run_debug("Look up tax.", quiet=True))
            assert [event.error_code for event in events if event.author == "writer"] == [None]
            assert (events[-1].error_code, events[-1].content.parts[0].text) == (code, "Text.")
            assert not any(event.actions.state_delta for event in events)
