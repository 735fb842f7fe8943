"""Token counts, and how providers spell them in a response."""

from typing import Any

from msgspec import Struct

from tripcoil.collector.dialects.values import count, dig, first, name


class Usage(Struct, gc=False):
    input: int = 0  # including the two kinds of cached tokens
    output: int = 0
    cached: int = 0
    cache_written: int = 0

    def __post_init__(self) -> None:
        # Anthropic leaves cached tokens out of the input, and some instrumentations pass that on.
        if self.cached + self.cache_written > self.input:
            self.input += self.cached + self.cache_written

    def __bool__(self) -> bool:
        return bool(self.input or self.output)

    def fuller(self, other: "Usage") -> "Usage":
        return max(self, other, key=lambda usage: (usage.input + usage.output, usage.cached))


def reported_usage(usage: Any) -> Usage:
    """From the usage object of OpenAI's two APIs, Anthropic, Gemini or LangChain."""
    if type(usage) is not dict:
        return Usage()
    get = usage.get
    details = first(get, ("prompt_tokens_details", "input_tokens_details", "input_token_details"))
    cached = dig(details, "cached_tokens") or dig(details, "cache_read") or get("cached_content_token_count")
    read_apart, written_apart = count(get("cache_read_input_tokens")), count(get("cache_creation_input_tokens"))
    return Usage(
        count(first(get, ("prompt_tokens", "input_tokens", "prompt_token_count"))) + read_apart + written_apart,
        count(first(get, ("completion_tokens", "output_tokens", "candidates_token_count"))),
        count(cached) or read_apart,
        count(dig(details, "cache_creation")) or written_apart,
    )


def response_facts(response: Any) -> tuple[str, Usage]:
    """The id and usage in a provider's response, or in LangChain's result or message."""
    if type(response) is not dict:
        return "", Usage()
    response = dig(response, "generations", 0, 0, "message") or response
    response = dig(response, "kwargs") or dig(response, "data") or response
    usage = reported_usage(dig(response, "usage") or dig(response, "usage_metadata"))
    response_id = name(dig(response, "response_metadata", "id") or dig(response, "id"))
    return "" if response_id.startswith(("lc_", "run-")) else response_id, usage  # LangChain makes those up
