"""The rows of the matrix, and the cells that each has."""

import re
from dataclasses import dataclass, field
from itertools import product

from tests.frameworks.matrix.limits import LIMITS
from tests.frameworks.stories import STORIES

ALONE = tuple(name for name in STORIES if name != "sub_agent")
EXAMPLE = "ticket-42"  # the session of an example's own run


@dataclass(frozen=True)
class Cell:
    story: str
    mcp: bool = False
    stream: bool = False
    guarded: bool = False

    @property
    def ticket(self):
        """Its session's id."""
        return ".".join([self.story, *(flag for flag in ("mcp", "stream", "guarded") if getattr(self, flag))])


@dataclass(frozen=True)
class Setup:
    framework: str
    tracing: str
    example: str  # in examples/frameworks. It runs first, and its instrumentation then traces the stories.
    agent: str  # in agents/
    naming: str = ""  # in naming.py, unless the agent gives the framework its session's id
    environment: str = "frameworks"
    adapter: bool = False
    stories: tuple = tuple(STORIES)
    mcp: tuple = (False, True)
    stream: tuple = (False, True)
    variant: str = ""  # tells it from another with the same example
    env: dict = field(default_factory=dict)

    @property
    def name(self):
        stem = self.agent if self.is_program else self.example.partition(".")[0]
        return "_".join(filter(None, [stem, self.variant]))

    @property
    def is_program(self):
        return self.environment == "coding-agents"

    def limits_of(self, ticket):
        return [limit for limit in LIMITS if self.name in limit.setups.split() and re.fullmatch(limit.where, ticket)]

    def cells(self, guarded=False):
        variants = product(self.stories, self.mcp, self.stream) if self.adapter or not guarded else ()
        return [Cell(*each, guarded) for each in variants]


def _langgraph(tracing, example, naming="", environment="frameworks", **options):
    return Setup("LangGraph", tracing, f"langgraph_{example}.py", "langgraph", naming, environment, True, **options)


def _client(tracing, example, naming, environment="frameworks", **options):
    return Setup("OpenAI client", tracing, f"openai_{example}.py", "openai_client", naming, environment, **options)


def _openinference(framework, agent, environment="frameworks", naming="openinference", **options):
    return Setup(framework, "OpenInference", f"{agent}_openinference.py", agent, naming, environment, **options)


def _node(framework, tracing, example, agent, environment="agents", **options):
    return Setup(framework, tracing, f"{example}.mjs", agent, environment=environment, **options)


def _program(title, example, agent, **options):
    options |= {"environment": "coding-agents", "adapter": True, "mcp": (True,), "stream": (True,)}
    return Setup(title, "its logs", example, agent, **options)


_SETUPS = [
    _langgraph("OpenInference", "openinference"),
    _langgraph(
        "OpenInference, with langchain-mcp-adapters", "openinference", "", "langchain-mcp", variant="mcp", mcp=(True,)
    ),
    _langgraph("OpenLLMetry", "openllmetry"),
    _langgraph("LangSmith", "langsmith"),
    _langgraph("Langfuse", "langfuse", "langfuse"),
    _langgraph("OpenLIT", "openlit", "openlit", "openlit-mlflow"),
    _langgraph("MLflow", "mlflow", "", "openlit-mlflow"),
    _langgraph(
        "MLflow, in the GenAI conventions",
        "mlflow",
        "",
        "openlit-mlflow",
        variant="conventions",
        env={"MLFLOW_ENABLE_OTEL_GENAI_SEMCONV": "true"},
    ),
    Setup("Pydantic AI", "built in", "pydantic_ai_otel.py", "pydantic_ai", adapter=True),
    Setup(
        "Pydantic AI",
        "built in, with the MCP server's spans",
        "pydantic_ai_otel.py",
        "pydantic_ai",
        adapter=True,
        mcp=(True,),
        variant="mcp_server",
        env={"TOOL_PREFIX": "billing"},
    ),
    Setup("Pydantic AI", "Logfire", "pydantic_ai_logfire.py", "pydantic_ai", "", "logfire", adapter=True),
    _openinference("OpenAI Agents SDK", "openai_agents", adapter=True),
    Setup("OpenAI Agents SDK", "Logfire", "openai_agents_logfire.py", "openai_agents", "logfire", "logfire", True),
    _client("OpenInference", "openinference", "openinference"),
    _client("OpenTelemetry", "otel", "processor"),
    _client("OpenTelemetry, with the MCP server's spans", "otel", "processor", mcp=(True,), variant="mcp_server"),
    _client("Langfuse", "langfuse", "langfuse"),
    _client("Logfire", "logfire", "logfire", "logfire"),
    _client("OpenLIT", "openlit", "openlit", "openlit-mlflow"),
    Setup("Google ADK", "built in", "google_adk_otel.py", "google_adk", adapter=True),
    Setup("Strands", "built in", "strands_otel.py", "strands", adapter=True, stream=(True,)),
    Setup("Microsoft Agent Framework", "built in", "microsoft_agent_framework_otel.py", "microsoft", "processor"),
    Setup(
        "Semantic Kernel",
        "built in",
        "semantic_kernel_otel.py",
        "semantic_kernel",
        "processor",
        "autogen-semantic-kernel",
    ),
    _openinference("AutoGen", "autogen", "autogen-semantic-kernel"),
    _openinference("CrewAI", "crewai", "crewai", adapter=True),
    _openinference("LlamaIndex", "llamaindex", adapter=True),
    _openinference("smolagents", "smolagents", adapter=True),
    _openinference("Claude Agent SDK", "claude_agent_sdk", "claude-agent-sdk", adapter=True, stream=(True,)),
    _openinference("Agno", "agno", "agno-dspy-haystack", naming=""),
    _openinference("DSPy", "dspy", "agno-dspy-haystack"),
    _openinference("Haystack", "haystack", "agno-dspy-haystack"),
    _node("Vercel AI SDK", "`@ai-sdk/otel`", "vercel_ai_otel", "vercel_ai", "vercel-ai"),
    _node("LangGraph.js", "OpenInference", "langgraph_js_openinference", "langgraph"),
    _node("OpenAI Agents SDK for JavaScript", "OpenInference", "openai_agents_js_openinference", "openai_agents"),
    _node("Mastra", "built in", "mastra_otel", "mastra"),
    Setup("Spring AI", "built in", "spring_ai.properties", "SpringAi.java"),
    _program("Claude Code", "claude_code_settings.json", "claude_code"),
    _program("Gemini CLI", "gemini_cli_settings.json", "gemini_cli", stories=ALONE),
    _program("Codex", "codex_config.toml", "codex", stories=ALONE),
]
SETUPS = {setup.name: setup for setup in _SETUPS}
