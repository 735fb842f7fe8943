"""Microsoft Agent Framework."""

from tripcoil.collector.dialects.base import Dialect


class Microsoft(Dialect):
    title = "Microsoft Agent Framework"
    scopes = ("agent_framework",)
    traces_tools = True

    content_fix = "set ENABLE_SENSITIVE_DATA=true"
    session_fix = "add a span processor that sets gen_ai.conversation.id: the framework does not export its session id"
