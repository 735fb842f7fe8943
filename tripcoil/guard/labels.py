"""Puts a session's names on the spans that start inside it, so that the server judges it under the same ones."""

from typing import Any
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from tripcoil.guard.context import asking_a_model, current_caller
from tripcoil.guard.memory import LocalSession

_labelled: WeakSet[Any] = WeakSet()


class _Labeller(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (caller := current_caller(None)) and caller.labels:
            given = span.attributes or {}
            label_turn(span, caller.memory)
            span.set_attributes({key: value for key, value in caller.labels.items() if key not in given})
        elif memory := asking_a_model.get():
            label_turn(span, memory)


def label_turn(span: Span, memory: LocalSession) -> None:
    memory.labelled = memory.began
    span.set_attribute("tripcoil.turn", memory.began)


def label_spans(provider: Any) -> None:
    if provider not in _labelled:
        _labelled.add(provider)
        provider.add_span_processor(_Labeller())
