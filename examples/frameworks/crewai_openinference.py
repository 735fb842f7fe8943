from billing import TASK, TOOLS
from crewai import Agent, Crew, Task
from crewai.tools import tool
from exporter import export_traces
from openinference.instrumentation import using_session
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor

tools = [tool(each) for each in TOOLS]
agent = Agent(role="billing", goal="Answer billing questions.", backstory="A clerk.", llm="gpt-4o-mini", tools=tools)
crew = Crew(agents=[agent], tasks=[Task(description=TASK, expected_output="A short answer.", agent=agent)])

provider = export_traces()
CrewAIInstrumentor().instrument(tracer_provider=provider)
OpenAIInstrumentor().instrument(tracer_provider=provider)  # the model calls
with using_session("ticket-42"):
    print(crew.kickoff())
