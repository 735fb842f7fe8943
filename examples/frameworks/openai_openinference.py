from billing import TOOLS
from exporter import export_traces
from openai import OpenAI
from openai_loop import run_agent
from openinference.instrumentation import using_session
from openinference.instrumentation.openai import OpenAIInstrumentor

OpenAIInstrumentor().instrument(tracer_provider=export_traces())
with using_session("ticket-42"):
    print(run_agent(OpenAI(), TOOLS))
