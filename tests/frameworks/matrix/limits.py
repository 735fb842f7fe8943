"""The cells that cannot work, and why. Each reason is a note under the docs' table."""

from typing import NamedTuple


class Limit(NamedTuple):
    setups: str
    where: str  # a pattern for the cells' tickets
    waived: str  # of `verdict.CHECKS`. The others still hold.
    why: str


LIMITS = [
    Limit(
        "langgraph_openlit openai_agents_openinference openai_agents_logfire openai_openinference openai_otel"
        " openai_otel_mcp_server openai_langfuse openai_logfire openai_openlit strands_otel"
        " microsoft_agent_framework_otel semantic_kernel_otel autogen_openinference crewai_openinference"
        " llamaindex_openinference smolagents_openinference claude_agent_sdk_openinference agno_openinference"
        " dspy_openinference haystack_openinference vercel_ai_otel openai_agents_js_openinference spring_ai"
        " claude_code",
        r"sub_agent(\.mcp)?(\.stream)?",
        "agent",
        "A sub-agent's loop is found, but its tool calls are exported without its name. The command therefore names no"
        " agent, and a client that goes by the name alone stops the parent too.",
    ),
    Limit(
        "langgraph_langsmith",
        r"\w+\.mcp(\.stream)?",
        "strays",
        "With MCP tools, the MCP client's own spans are in a trace apart from LangSmith's. The run is judged"
        " correctly, but its tool calls also appear as a second session.",
    ),
    Limit(
        "langgraph_openlit",
        r"\w+(\.mcp)?",
        "tokens price",
        "Under `ainvoke`, OpenLIT exports no span for the main agent's model calls, so their cost is an estimate.",
    ),
    Limit(
        "langgraph_openlit",
        r"failing_loop\.stream|sub_agent(\.stream)?",
        "late",
        "In a stream or a sub-agent, OpenLIT holds model spans back until the run ends. The model's time then seems"
        " a wait, so a tool that fails with a connection error gets the patience of a retry with backoff.",
    ),
    Limit(
        "claude_agent_sdk_openinference",
        r"(failing_loop|sub_agent)(\.mcp)?\.stream|ticket-42",
        "model_calls",
        "There are no model spans, so model calls are inferred from the main agent's messages. Tools that are called"
        " together count as a model call each.",
    ),
    Limit(
        "claude_agent_sdk_openinference",
        r"sub_agent(\.mcp)?\.stream",
        "tokens",
        "A sub-agent's tokens are not exported.",
    ),
    Limit(
        "claude_code gemini_cli",
        r"(succeeding_loop|reworded_search)\.mcp\.stream",
        "late",
        "The logs hold no tool results, so a loop of calls that succeed is found only with the hook.",
    ),
    Limit(
        "codex",
        r"(failing_loop|succeeding_loop|reworded_search)\..*guarded",
        "ending",
        "A hook cannot end a turn in Codex. Every further call is refused, and the model decides when to give up.",
    ),
]
