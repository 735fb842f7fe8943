"""A plain loop on the OpenAI client, with the Guard used directly. Set TRIPCOIL_URL to follow a server."""

import json
import os

from openai import OpenAI
from pydantic import TypeAdapter

import tripcoil

client = OpenAI()
guard = tripcoil.Guard(os.environ.get("TRIPCOIL_URL"))


def fetch_invoice(id: str) -> dict:
    raise ConnectionError("the billing service is unavailable (503)")


SCHEMAS = [{"name": "fetch_invoice", "parameters": TypeAdapter(fetch_invoice).json_schema()}]
TOOLS = {"fetch_invoice": guard.tool(fetch_invoice, risk="R1")}


def ask_model(session, messages):
    with session.model_call("gpt-4o-mini", input_tokens=len(json.dumps(messages)) // 4, output_tokens=500) as call:
        advice = [{"role": "user", "content": call.advice}] if call.advice else []
        tools = [{"type": "function", "function": schema} for schema in SCHEMAS if call.offers(schema["name"])]
        response = client.chat.completions.create(
            model=call.model, messages=messages + advice, max_completion_tokens=500, **{"tools": tools} if tools else {}
        )
        reply = response.choices[0].message
        call.record(
            usage=response.usage,
            model=response.model,
            text=reply.content,
            tools=[asked.function.name for asked in reply.tool_calls or []],
        )
    return reply


def run_tool(asked):
    try:
        return json.dumps(TOOLS[asked.function.name](**json.loads(asked.function.arguments)))
    except tripcoil.Tripped as refusal:  # after a stop, the next model call ends the run
        return str(refusal)
    except Exception as error:
        return f"Error: {error}"


def answer(ticket, question):
    messages = [{"role": "user", "content": question}]
    with guard.session(ticket, workflow="support", prompt=question) as session:
        while (reply := ask_model(session, messages)).tool_calls:
            messages.append(reply.model_dump(exclude_none=True))
            messages += [
                {"role": "tool", "tool_call_id": each.id, "content": run_tool(each)} for each in reply.tool_calls
            ]
    return reply.content


try:
    print(answer("ticket-42", "How much is invoice INV-7?"))
except tripcoil.Stopped as stop:
    print(f"Stopped: {stop.command.reason}\n{stop.answer or ''}")
