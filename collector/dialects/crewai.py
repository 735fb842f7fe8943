"""CrewAI through OpenInference. Its model spans come from the client's own instrumentation."""

from tripcoil.collector.dialects.openinference import OpenInference


class CrewAI(OpenInference):
    title = "CrewAI through OpenInference"
    scopes = ("openinference.instrumentation.crewai",)
    marker = ""
    traces_tools = True
