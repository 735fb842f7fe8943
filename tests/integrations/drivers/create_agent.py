import asyncio
from functools import partial

from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.chat_models import init_chat_model
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openinference.instrumentation.langchain import LangChainInstrumentor
from pydantic import BaseModel

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import MODEL, Ending, stop_of, stopped
from tripcoil.integrations.langchain import GuardMiddleware


def instrument(provider):
    LangChainInstrumentor().instrument(tracer_provider=provider)


class App:
    def __init__(self, guard, url, tools, session, helper=None, metadata=None):
        self.guard, self.model = guard, ChatOpenAI(model=MODEL, base_url=url, stream_usage=True)
        if helper:
            child = self.build(helper, "helper", None)

            def helper(request: str) -> str:
                """Ask the helper."""
                return child.invoke({"messages": [("user", request)]})["messages"][-1].text

            tools = [*tools, helper]
        self.agent = self.build(tools, "billing", InMemorySaver())
        self.config = {"configurable": {"thread_id": session}, "recursion_limit": 500, "metadata": metadata or {}}

    def build(self, tools, name, checkpointer):
        middleware = [ToolRetryMiddleware(max_retries=0), GuardMiddleware(self.guard)]
        return create_agent(self.model, tools, middleware=middleware, name=name, checkpointer=checkpointer)

    def run(self, prompt, stream=False):
        return self.invoke({"messages": [("user", prompt)]}, stream)

    def resume(self):
        return self.invoke(Command(resume=True), False)

    def invoke(self, given, stream):
        try:
            state = asyncio.run(self.stream(given)) if stream else self.agent.invoke(given, self.config)
        except tripcoil.Stopped as stop:
            return stopped(stop)
        if "__interrupt__" in state:
            return Ending("paused", rule=state["__interrupt__"][0].value["tripcoil"]["rule"])
        return Ending("done", state["messages"][-1].text)

    async def stream(self, given):
        parts = self.agent.astream(given, self.config, stream_mode=["messages", "values"])
        return [part async for mode, part in parts if mode == "values"][-1]


class Report(BaseModel):
    sent: bool


def particular(stage):
    """With no thread each run is a session, and a structured answer is no tool call."""
    guard, task = stage.alone("{budgets: {steps: 1}}"), {"messages": [HumanMessage("Remind Ann.")]}
    with ScriptedModel([call("send_email", to="ann"), call("Report", sent=True)] * 2) as model:
        llm, middleware = ChatOpenAI(model=MODEL, base_url=model.url), [GuardMiddleware(guard)]
        agent = create_agent(llm, stage.tools(guard), middleware=middleware, response_format=ToolStrategy(Report))
        assert [agent.invoke(task)["structured_response"].sent for _ in range(2)] == [True, True]
    assert stage.ran["send_email"] == 2
    assert_no_stop_ends_as_a_success(stage, task)
    assert_wrapped_models_are_degraded(stage, task)


def assert_no_stop_ends_as_a_success(stage, task):
    guard = stage.alone("{budgets: {steps: 1}}")
    fetch, search, *_ = stage.tools(guard)
    script = [call("search_docs", query="tax"), call("fetch_invoice", id="1"), "So far."]
    retrying = [ModelRetryMiddleware(initial_delay=0)]
    for last, outer, answer in [(tool(return_direct=True)(fetch), [], None), (fetch, retrying, "So far.")]:
        with ScriptedModel(script) as model:
            llm = ChatOpenAI(model=MODEL, base_url=model.url)
            agent = create_agent(llm, [search, last], middleware=[*outer, GuardMiddleware(guard)])
            assert stop_of(partial(agent.invoke, task)).answer == answer


def assert_wrapped_models_are_degraded(stage, task):
    guard = stage.alone("{budgets: {steps: {soft: 1}}, degrade: {model: gpt-4o-mini}}")
    with ScriptedModel([call("fetch_invoice", id="1"), call("fetch_invoice", id="2"), "Done."] * 3) as model:
        llm = ChatOpenAI(model=MODEL, base_url=model.url)
        chosen_late = init_chat_model(f"openai:{MODEL}", base_url=model.url, configurable_fields=["temperature"])
        for each in (llm.bind(temperature=0), llm.with_fallbacks([llm]), chosen_late):
            create_agent(each, stage.tools(guard), middleware=[GuardMiddleware(guard)]).invoke(task)
    assert [request.model for request in model.requests] == [MODEL, MODEL, "gpt-4o-mini"] * 3
