from contextlib import asynccontextmanager
from importlib.util import find_spec

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI

from tests.frameworks.stories import TOOLS

MODEL = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)


@asynccontextmanager
async def tools_at(url):
    if not url:
        yield TOOLS
    elif find_spec("langchain_mcp_adapters"):
        from langchain_mcp_adapters.client import MultiServerMCPClient

        yield await MultiServerMCPClient({"billing": {"url": url, "transport": "streamable_http"}}).get_tools()
    else:
        from langchain.mcp import MCPAdapter

        async with MCPAdapter(url) as adapter:
            yield await adapter.list_tools()


async def run(run):
    def build(name, tools):
        middleware = [ToolRetryMiddleware(max_retries=0)]  # shows a tool's error to the model
        if run.guard:
            from tripcoil.integrations.langchain import GuardMiddleware

            middleware.append(GuardMiddleware(run.guard))
        return create_agent(MODEL, tools, middleware=middleware, name=name)

    async def ask_helper(request: str) -> str:
        """Ask the helper."""
        return (await build("helper", tools).ainvoke({"messages": [("user", request)]}))["messages"][-1].text

    config = {"configurable": {"thread_id": run.ticket}, "recursion_limit": 500}
    if run.naming == "langfuse":
        from langfuse.langchain import CallbackHandler

        config["callbacks"] = [CallbackHandler()]
    async with tools_at(run.mcp) as tools:
        agent, task = build("billing", [*tools, ask_helper]), {"messages": [("user", run.task)]}
        if run.stream:
            parts = agent.astream(task, config, stream_mode=["messages", "values"])
            return [part async for mode, part in parts if mode == "values"][-1]["messages"][-1].text
        return (await agent.ainvoke(task, config))["messages"][-1].text
