"""Puts a session id on every span, for instrumentations that have no setting for one."""

from contextvars import ContextVar

from opentelemetry.sdk.trace import SpanProcessor

session_id = ContextVar("session_id", default=None)


class SessionId(SpanProcessor):
    def on_start(self, span, parent_context=None):
        if current := session_id.get():
            span.set_attribute("session.id", current)
