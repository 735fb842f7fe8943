import asyncio
import json
from contextlib import nullcontext

import openai
from pydantic import TypeAdapter

from tests.frameworks.matrix.agents.remote import connect
from tests.frameworks.stories import DELEGATE, TOOLS

CLIENT = openai.AsyncOpenAI()
PLAIN = {tool.__name__: tool for tool in TOOLS}
PARAMETERS = {name: TypeAdapter(tool).json_schema() for name, tool in PLAIN.items()}
REQUEST = {"type": "object", "properties": {"request": {"type": "string"}}}


async def reply_to(messages, parameters, stream):
    tools = [{"type": "function", "function": {"name": name, "parameters": each}} for name, each in parameters.items()]
    request = {"model": "gpt-4o-mini", "messages": list(messages), "tools": tools}
    if not stream:
        return (await CLIENT.chat.completions.create(**request)).choices[0].message.model_dump(exclude_none=True)
    text, calls = "", {}
    async for chunk in await CLIENT.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    ):
        for choice in chunk.choices:
            text += choice.delta.content or ""
            for part in choice.delta.tool_calls or ():
                new = {"id": part.id, "type": "function", "function": {"name": part.function.name, "arguments": ""}}
                calls.setdefault(part.index, new)["function"]["arguments"] += part.function.arguments or ""
    return {"role": "assistant", **({"tool_calls": list(calls.values())} if calls else {"content": text})}


async def run(run):
    def observed(function, name, kind):
        if run.naming != "langfuse":
            return function
        from langfuse import observe

        return observe(function, name=name, as_type=kind)

    async def result_of(name, arguments):
        async def call(**arguments):
            if name == DELEGATE:
                return await observed(converse, "helper", "agent")(arguments["request"], PARAMETERS)
            if mcp:
                return (await mcp.call_tool(name, arguments)).content[0].text
            return json.dumps(await asyncio.to_thread(PLAIN[name], **arguments))

        try:
            return await observed(call, name, "tool")(**json.loads(arguments))
        except ConnectionError as error:
            return f"Error: {error}"

    async def converse(task, parameters):
        messages = [{"role": "user", "content": task}]
        while "tool_calls" in (reply := await reply_to(messages, parameters, run.stream)):
            messages.append(reply)
            for call in reply["tool_calls"]:
                result = await result_of(call["function"]["name"], call["function"]["arguments"])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return reply["content"]

    async with connect(run.mcp) if run.mcp else nullcontext() as mcp:
        return await observed(converse, "billing", "agent")(run.task, PARAMETERS | {DELEGATE: REQUEST})
