"""A LangGraph agent, which several examples instrument."""

from billing import TASK, TOOLS
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware

# With no retries, this middleware only shows a tool's error to the model.
agent = create_agent("openai:gpt-4o-mini", TOOLS, middleware=[ToolRetryMiddleware(max_retries=0)], name="billing")
task = {"messages": [{"role": "user", "content": TASK}]}
