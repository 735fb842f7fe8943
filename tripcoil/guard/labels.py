"""Puts a session's names on the spans that start inside it, so that the server judges it under the same ones."""

from typing import Any
from weakref import WeakValueDictionary

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from tripcoil.guard.context import current_caller, running_model_call
from tripcoil.guard.local_session import LocalSession
from tripcoil.guard.running import running_call

_labelled: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by id, since Logfire's provider has no hash


class _Labeller(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (caller := current_caller(None)) and caller.labels:
            given = span.attributes or {}
            label_turn(span, caller.local)
            span.set_attributes({key: value for key, value in caller.labels.items() if key not in given})
        elif local := running_model_call.get():
            label_turn(span, local)
        elif call := running_call.get():
            label_session(span, call.caller.local)


def label_turn(span: Span, local: LocalSession) -> None:
    span.set_attribute("tripcoil.turn", local.began)
    label_session(span, local)


def label_session(span: Span, local: LocalSession) -> None:
    """Under any other id, the server would count the calls that the Guard sends it a second time."""
    if local.is_shared and not local.is_trace:
        span.set_attribute("tripcoil.session", local.core.id)


def label_spans(provider: Any) -> None:
    if id(provider) not in _labelled:
        _labelled[id(provider)] = provider
        provider.add_span_processor(_Labeller())


def label_around(span: Any, local: LocalSession) -> None:
    """The span around a call may have begun outside the session, or belong to a provider that is not the global one."""
    if isinstance(span, Span) and span.is_recording() and "tripcoil.session" not in (span.attributes or ()):
        label_session(span, local)
        if hasattr(processors := getattr(span, "_span_processor", None), "add_span_processor"):
            label_spans(processors)
