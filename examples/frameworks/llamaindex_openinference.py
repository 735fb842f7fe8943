import asyncio

from billing import TASK, TOOLS
from exporter import export_traces
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from openinference.instrumentation import using_session
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

LlamaIndexInstrumentor().instrument(tracer_provider=export_traces())
llm = OpenAI("gpt-4o-mini", additional_kwargs={"stream_options": {"include_usage": True}})


async def main():
    with using_session("ticket-42"):
        print(await FunctionAgent(name="billing", tools=TOOLS, llm=llm).run(TASK))


asyncio.run(main())
