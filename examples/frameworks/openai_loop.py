"""A hand-written agent loop on the OpenAI client, which several examples instrument."""

import json

from billing import TASK
from pydantic import TypeAdapter


def run_agent(client, tools):
    by_name = {tool.__name__: tool for tool in tools}
    schemas = [
        {"type": "function", "function": {"name": name, "parameters": TypeAdapter(tool).json_schema()}}
        for name, tool in by_name.items()
    ]
    messages = [{"role": "user", "content": TASK}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=schemas).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            try:
                result = json.dumps(by_name[call.function.name](**json.loads(call.function.arguments)))
            except ConnectionError as error:
                result = f"Error: {error}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
