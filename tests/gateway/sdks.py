"""Runs a tool loop on each provider's own SDK, streaming and not, and prints how each ended. It knows no tripcoil.

After the last answer it insists, by sending the previous request again.
"""

import json
import sys

import anthropic
import openai
from google import genai
from google.genai import types

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
FETCH = {"name": "fetch", "parameters": SCHEMA}
sent = []
hooks = {"event_hooks": {"request": [sent.append]}}
gpt = openai.OpenAI(http_client=openai.DefaultHttpxClient(**hooks))
claude = anthropic.Anthropic(http_client=anthropic.DefaultHttpxClient(**hooks))
google = genai.Client(http_options={"client_args": hooks, "retry_options": {"attempts": 3}})


def fetch(id):
    return f"invoice {id} is for {17 * id} euros"


def chat(items, stream):
    asked = {"model": "gpt-4o-mini", "messages": items, "tools": [{"type": "function", "function": FETCH}]}
    if stream:
        with gpt.chat.completions.stream(**asked) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = gpt.chat.completions.create(**asked).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": fetch(**json.loads(call.function.arguments))}
        for call in message.tool_calls or ()
    ]
    return message.content, [message], results


def responses(items, stream):
    asked = {"model": "gpt-4o-mini", "input": items, "tools": [{"type": "function", **FETCH}]}
    if stream:
        with gpt.responses.stream(**asked) as events:
            reply = events.get_final_response()
    else:
        reply = gpt.responses.create(**asked)
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": fetch(**json.loads(call.arguments))}
        for call in reply.output
        if call.type == "function_call"
    ]
    return reply.output_text, reply.output, results


def messages(items, stream):
    tools = [{"name": "fetch", "input_schema": SCHEMA}]
    asked = {"model": "claude-haiku-4-5", "max_tokens": 999, "messages": items, "tools": tools}
    if stream:
        with claude.messages.stream(**asked) as events:
            blocks = events.get_final_message().content
    else:
        blocks = claude.messages.create(**asked).content
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": fetch(**call.input)}
        for call in blocks
        if call.type == "tool_use"
    ]
    text = "".join(block.text for block in blocks if block.type == "text")
    return text, [{"role": "assistant", "content": blocks}], results and [{"role": "user", "content": results}]


def gemini(items, stream):
    contents = [each["content"] if isinstance(each, dict) else each for each in items]
    config = {"tools": [{"function_declarations": [FETCH]}]}
    asked = {"model": "gemini-2.5-flash", "contents": contents, "config": config}
    chunks = google.models.generate_content_stream(**asked) if stream else [google.models.generate_content(**asked)]
    parts = [part for chunk in chunks for part in chunk.parts or ()]
    results = [
        types.Part(function_response={"id": call.id, "name": call.name, "response": {"result": fetch(**call.args)}})
        for part in parts
        if (call := part.function_call)
    ]
    text = "".join(part.text or "" for part in parts)
    return text, [types.ModelContent(parts=parts)], results and [types.UserContent(parts=results)]


def run(ask, stream, task):
    items, ran = [{"role": "user", "content": task}], 0
    while True:
        answer, reply, results = ask(items, stream)
        if not results:
            break
        items, ran = items + reply + results, ran + 1
    sent.clear()
    try:
        ask(items, stream)
    except (openai.APIStatusError, anthropic.APIStatusError, genai.errors.ClientError) as error:
        return {"answer": answer, "ran": ran, "error": str(error), "tries": len(sent)}
    return {"answer": answer, "ran": ran}


for ask in chat, responses, messages, gemini:
    for stream in False, True:
        print(json.dumps({task: run(ask, stream, task) for task in sys.argv[1:]}))
