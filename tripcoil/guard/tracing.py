"""Works with the application's OpenTelemetry, if it has any. This module never imports it."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import msgspec

from tripcoil.detectors.command import Command
from tripcoil.detectors.decision_span import SCOPE, decision_span
from tripcoil.detectors.policy.schema import Attributes
from tripcoil.detectors.session_key import clean_name
from tripcoil.detectors.step import Step

_RESOURCE = "OTEL_RESOURCE_ATTRIBUTES"
# What Langfuse calls these in the context and in LangChain's metadata, before it puts them on spans.
_BECOME = {
    "session.id": ("langfuse.propagated.session_id", "langfuse_session_id"),
    "user.id": ("langfuse.propagated.user_id", "langfuse_user_id"),
}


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


def first_name(keys: Iterable[str], metadata: Mapping[str, Any] | None = None) -> str:
    """The name that the server would read from a span of the running code, with a framework's `metadata`."""
    for source in _context_value, (metadata or {}).get, _context_metadata().get:
        for key in (alias for each in keys for alias in (each, *_BECOME.get(each, ()))):
            if isinstance(value := source(key), str | int | float | UUID) and (name := clean_name(value)):
                return name
    return ""


def labels(attributes: Attributes, metadata: Mapping[str, Any] | None) -> list[str]:
    """The workflow, tenant and user of the running code. The Guard must know them to enforce their caps and kills."""
    return [first_name(keys, metadata) for keys in attributes.label_keys()]


def default_labels(attributes: Attributes) -> list[str]:
    """The workflow, tenant and user from the resource, or from the application's span around the running code."""
    if not (is_loaded() or os.environ.get(_RESOURCE)):
        return ["", "", ""]
    around = getattr(current_span(), "attributes", None) or {}
    return labels(attributes, _resource() if "tripcoil.turn" in around else {**_resource(), **around})


def _context_value(key: str) -> Any:
    """As OpenInference's `using_session`, `using_user` and `using_metadata` set them."""
    context = sys.modules.get("opentelemetry.context")
    return context.get_value(key) if context else None


def _context_metadata() -> dict[str, Any]:
    """OpenInference's, OpenLLMetry's association properties, and Langfuse's."""
    found: dict[str, Any] = {}
    for key in ("langfuse.propagated.metadata", "association_properties", "metadata"):
        with suppress(ValueError, TypeError):
            if value := _context_value(key):
                found.update(msgspec.json.decode(value, type=dict[str, Any]) if isinstance(value, str) else value)
    return found


def resource_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The resource that OpenTelemetry gives a process with these variables."""
    pairs = (pair.partition("=") for pair in environment.get(_RESOURCE, "").split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs if value}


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


def service_name() -> str:
    name = (is_loaded() and _resource().get("service.name")) or os.environ.get("OTEL_SERVICE_NAME")
    return clean_name(name) if name else ""


def _resource() -> Any:
    return getattr(getattr(provider_in_use(), "resource", None), "attributes", None) or resource_in(os.environ)
