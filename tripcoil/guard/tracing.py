"""Works with the application's OpenTelemetry, if it has any. It is never imported for it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tripcoil.detectors.command import Command
from tripcoil.detectors.decision_span import SCOPE, decision_span
from tripcoil.detectors.session_key import clean_name
from tripcoil.detectors.step import Step


def is_loaded() -> bool:
    """Whether this process may export spans."""
    return "opentelemetry.sdk.trace" in sys.modules


def current_span() -> Any:
    if not is_loaded():
        return None
    # OpenInference keeps LangChain's spans out of the context, and has a way of its own to find them.
    for module in ("openinference.instrumentation.langchain", "opentelemetry.trace"):
        find = getattr(sys.modules.get(module), "get_current_span", None)
        if find and (span := find()) is not None and span.get_span_context().is_valid:
            return span
    return None


def current_trace() -> str | None:
    span = current_span()
    return None if span is None else f"{span.get_span_context().trace_id:032x}"


def context_session() -> object:
    """As OpenInference's `using_session` sets it."""
    context = sys.modules.get("opentelemetry.context")
    return context.get_value("session.id") if context else None


@contextmanager
def suppressed() -> Iterator[None]:
    """Keeps the Guard's own requests out of the traces of an application that instruments urllib3."""
    context = sys.modules.get("opentelemetry.context")
    key = getattr(context, "_SUPPRESS_INSTRUMENTATION_KEY", None)
    token = context.attach(context.set_value(key, True)) if context and key else None
    try:
        yield
    finally:
        if context and token:
            context.detach(token)


def emit(
    command: Command, step: Step | None, retries: int = 0, *, refused: bool = False, estimate: Step | None = None
) -> None:
    if (provider := provider_in_use()) is None:
        return
    name, attributes = decision_span(command, step, retries, refused=refused, estimate=estimate)
    parent = current_span()
    context = parent and sys.modules["opentelemetry.trace"].set_span_in_context(parent)
    provider.get_tracer(SCOPE).start_span(name, context, attributes=attributes).end()


def provider_in_use() -> Any:
    """The global provider, once it is the SDK's."""
    if not is_loaded():
        return None
    provider = sys.modules["opentelemetry.trace"].get_tracer_provider()
    return provider if hasattr(provider, "add_span_processor") else None


def default_workflow() -> str:
    """As the server will name it."""
    return clean_name(_resource().get("tripcoil.workflow")) or service_name()


def service_name() -> str:
    return clean_name(_resource().get("service.name") or os.environ.get("OTEL_SERVICE_NAME"))


def _resource() -> Any:
    return getattr(getattr(provider_in_use(), "resource", None), "attributes", {})
