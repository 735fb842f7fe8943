"""Puts a session's names on the spans that start inside it, so that the server judges it under the same ones."""

from typing import Any
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from tripcoil.guard.context import asking_a_model, current_caller
from tripcoil.guard.memory import LocalSession
from tripcoil.guard.running import running_call

_labelled: WeakSet[Any] = WeakSet()


class _Labeller(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (caller := current_caller(None)) and caller.labels:
            given = span.attributes or {}
            label_turn(span, caller.memory)
            span.set_attributes({key: value for key, value in caller.labels.items() if key not in given})
        elif memory := asking_a_model.get():
            label_turn(span, memory)
        elif call := running_call.get():
            label_session(span, call.caller.memory)


def label_turn(span: Span, memory: LocalSession) -> None:
    span.set_attribute("tripcoil.turn", memory.began)
    label_session(span, memory)


def label_session(span: Span, memory: LocalSession) -> None:
    """Under any other id, the server would count the calls that the Guard sends it a second time."""
    if memory.is_shared and not memory.is_trace:
        span.set_attribute("tripcoil.session", memory.core.id)


def label_spans(provider: Any) -> None:
    if provider not in _labelled:
        _labelled.add(provider)
        provider.add_span_processor(_Labeller())


def label_around(span: Any, memory: LocalSession) -> None:
    """The span around a call may have begun outside the session, or belong to a provider that is not the global one."""
    if isinstance(span, Span) and span.is_recording() and "tripcoil.session" not in (span.attributes or ()):
        label_session(span, memory)
        if hasattr(processors := getattr(span, "_span_processor", None), "add_span_processor"):
            label_spans(processors)
