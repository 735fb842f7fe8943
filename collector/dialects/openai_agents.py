"""The OpenAI Agents SDK through OpenInference."""

from tripcoil.collector.dialects.base import WRAPPER
from tripcoil.collector.dialects.openinference import OpenInference
from tripcoil.collector.link_flags import LinkFlags
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind


class OpenAIAgents(OpenInference):
    title = "OpenAI Agents SDK through OpenInference"
    scopes = ("openinference.instrumentation.openai_agents",)
    marker = ""
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    content_fix = "leave trace_include_sensitive_data on in RunConfig, and unset OPENINFERENCE_HIDE_INPUTS"

    def kind(self, span: Span) -> Kind | None:
        return super().kind(span) or (WRAPPER if span.name == "turn" else None)
