import asyncio

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openinference.instrumentation.langchain import LangChainInstrumentor
from pydantic import BaseModel

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import MODEL, Ending, stopped
from tripcoil.integrations.langchain import GuardMiddleware


def instrument(provider):
    LangChainInstrumentor().instrument(tracer_provider=provider)


class App:
    def __init__(self, guard, url, tools, session, helper=None):
        self.guard, self.model = guard, ChatOpenAI(model=MODEL, base_url=url, stream_usage=True)
        if helper:
            child = self.build(helper, "helper", None)

            def helper(request: str) -> str:
                """Ask the helper."""
                return child.invoke({"messages": [("user", request)]})["messages"][-1].text

            tools = [*tools, helper]
        self.agent = self.build(tools, "billing", InMemorySaver())
        self.config = {"configurable": {"thread_id": session}, "recursion_limit": 500}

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
