"""Real frameworks against a stand-in for Bedrock, Azure and Ollama on loopback. Prints the requests that each made."""

import json
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import tripcoil

MOST = 12  # requests, after which the model answers
paths = []


class Cloud(BaseHTTPRequestHandler):
    """Every call takes 100,000 tokens in, and asks for the next page."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        paths.append(self.path)
        reply = json.dumps(converse() if "converse" in self.path else completion(self.path, asked)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


def converse():
    use = {"toolUse": {"toolUseId": uuid4().hex, "name": "read_page", "input": {"page": len(paths)}}}
    goes_on = len(paths) < MOST
    return {
        "output": {"message": {"role": "assistant", "content": [use if goes_on else {"text": "Done."}]}},
        "stopReason": "tool_use" if goes_on else "end_turn",
        "usage": {"inputTokens": 60_000, "cacheWriteInputTokens": 40_000, "outputTokens": 0, "totalTokens": 100_000},
        "metrics": {"latencyMs": 1},
    }


def completion(path, asked):
    function = {"name": "read_page", "arguments": json.dumps({"page": len(paths)})}
    calls = [{"id": uuid4().hex, "type": "function", "function": function}] if len(paths) < MOST else None
    message = {"role": "assistant", "content": None if calls else "Done.", "tool_calls": calls}
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o-2024-08-06" if "/deployments/" in path else asked["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": 100_000, "completion_tokens": 0, "total_tokens": 100_000},
    }


def read_page(page: int) -> str:
    """Reads a page."""
    return " ".join(uuid4().hex[:6] + word for word in ("north", "river", "stone", "field"))


def strands_default(guard, url):
    import boto3
    from strands import Agent, tool
    from strands.models import BedrockModel

    from tripcoil.integrations.strands import GuardPlugin

    keys = boto3.Session(aws_access_key_id="scripted", aws_secret_access_key="scripted", region_name="us-west-2")
    model = BedrockModel(boto_session=keys, endpoint_url=url, streaming=False)
    Agent(model, tools=[tool(read_page)], plugins=[GuardPlugin(guard)], callback_handler=None)("Read on.")


def langchain_azure(guard, url, **names):
    from langchain.agents import create_agent
    from langchain_openai import AzureChatOpenAI

    from tripcoil.integrations.langchain import GuardMiddleware

    model = AzureChatOpenAI(azure_endpoint=url, azure_deployment="prod", api_version="1", api_key="scripted", **names)
    create_agent(model, [read_page], middleware=[GuardMiddleware(guard)]).invoke({"messages": ["Read on."]})


def langchain_azure_with_a_model(guard, url):
    langchain_azure(guard, url, model="gpt-4o")


def openai_agents_azure(guard, url):
    from agents import Agent, OpenAIChatCompletionsModel, function_tool
    from openai import AsyncAzureOpenAI

    from tripcoil.integrations.openai_agents import GuardedRunner

    client = AsyncAzureOpenAI(azure_endpoint=url, azure_deployment="prod", api_version="1", api_key="scripted")
    agent = Agent("reader", model=OpenAIChatCompletionsModel("gpt-4o", client), tools=[function_tool(read_page)])
    GuardedRunner(guard).run_sync(agent, "Read on.", max_turns=MOST)


def pydantic_ai_ollama(guard, url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.ollama import OllamaProvider

    from tripcoil.integrations.pydantic_ai import GuardCapability

    model = OpenAIChatModel("llama3.2", provider=OllamaProvider(base_url=f"{url}/v1"))
    Agent(model, tools=[read_page], capabilities=[GuardCapability(guard)]).run_sync("Read on.")


def main(names):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Cloud)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    policy, made = Path(tempfile.mkdtemp(dir="."), "policy.yaml"), {}
    for name in names:
        degrade = "{soft: 0.3, hard: 1}}, degrade: {model: gpt-4o-mini}" if "azure" in name else "1}"
        policy.write_text(f"workflows: {{'*': {{budgets: {{cost_usd: {degrade}}}}}")
        paths.clear()
        try:
            globals()[name](tripcoil.Guard(policy=policy), f"http://127.0.0.1:{server.server_port}")
            made[name] = [len(paths), "done"]
        except tripcoil.Stopped as stop:
            made[name] = [len(paths), stop.command.rule]
    print(json.dumps(made))


if __name__ == "__main__":
    main(sys.argv[1:])
