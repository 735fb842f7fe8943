import dspy
from billing import TASK, TOOLS
from exporter import export_traces
from openinference.instrumentation import using_session
from openinference.instrumentation.dspy import DSPyInstrumentor

dspy.configure(
    lm=dspy.LM("openai/gpt-4o-mini", cache=False), adapter=dspy.ChatAdapter(use_native_function_calling=True)
)
agent = dspy.ReAct("question -> answer", tools=TOOLS)

DSPyInstrumentor().instrument(tracer_provider=export_traces())
with using_session("ticket-42"):
    print(agent(question=TASK).answer)
