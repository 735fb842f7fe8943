"""Finds the usage in a response that a span quotes."""

from typing import Any

from tripcoil.collector.dialects.values import dig, first, name
from tripcoil.detectors.usage import Usage, read_usage


def response_facts(response: Any) -> tuple[str, Usage]:
    """The id and usage in a provider's response, or in LangChain's result or message."""
    if type(response) is not dict:
        return "", Usage()
    response = dig(response, "generations", 0, 0, "message") or response
    response = dig(response, "kwargs") or dig(response, "data") or response
    usage = first(response.get, ("usage", "usage_metadata", "usageMetadata")) if type(response) is dict else None
    response_id = name(dig(response, "response_metadata", "id") or dig(response, "id"))
    return "" if response_id.startswith(("lc_", "run-")) else response_id, read_usage(usage)  # LangChain makes those up
