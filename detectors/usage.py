"""What a model call used, and the one reader of how providers and frameworks spell that."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

MAX_TOKENS = 100_000_000  # no call has this many, so a larger count is a fault and must not spend a budget
MAX_DOLLARS = 10_000  # likewise


class Usage(Struct, gc=False):
    """False when there are no tokens: frameworks report zeros for a stream that gave no usage."""

    input: int = 0  # including cache reads and writes
    output: int = 0  # including thinking
    cached: int = 0
    cache_written: int = 0
    written_for_an_hour: int = 0  # of `cache_written`
    audio_input: int = 0
    audio_output: int = 0
    image_output: int = 0
    cost_usd: float | None = None  # as the source states it

    def __post_init__(self) -> None:
        if self.cached + self.cache_written > self.input:  # so the input cannot have included them
            self.input += self.cached + self.cache_written

    def __bool__(self) -> bool:
        return bool(self.input or self.output)

    def fuller(self, other: "Usage") -> "Usage":
        """The more complete of two reports of one call."""
        best = max(self, other, key=_completeness)
        best.cost_usd = other.cost_usd if self.cost_usd is None else self.cost_usd
        return best


def _completeness(usage: Usage) -> tuple[int, ...]:
    details = usage.written_for_an_hour + usage.audio_input + usage.audio_output + usage.image_output
    return usage.input + usage.output, usage.cached + usage.cache_written, details


def usage_from_counts(
    input: int, output: int, cached: int, written: int, total: int, model: str = "", cache_apart: bool = False
) -> Usage:
    """From counts whose input may leave out the cache, and whose output may leave out thinking.

    The total shows what they left out. `cache_apart` is for a source whose input is known to leave out the cache.
    """
    cache = cached + written
    if cache_apart or cache > input or (total == input + output + cache and "gemini" not in model):
        input += cache
    if (rest := total - input - output) > 0:
        if not output:
            input += rest
        elif "claude" in model or "nova" in model:  # their output always includes thinking
            input, cached = input + rest, cached + rest
        else:
            output += rest
    return Usage(input, output, cached, written)


def _spellings(**keys: str) -> dict[str, str]:
    """Each key in snake, camel and Pascal case, with what it counts."""
    snake = {key: meaning for meaning, listed in keys.items() for key in listed.split()}
    pascal = {key.title().replace("_", ""): meaning for key, meaning in snake.items()}
    return snake | pascal | {key[0].lower() + key[1:]: meaning for key, meaning in pascal.items()}


_COUNTS = _spellings(
    input="input_tokens total_input_tokens input_token_count input_text_token_count",
    prompt="prompt_tokens prompt_token_count prompt_eval_count",  # these always include the cache
    output="output_tokens completion_tokens candidates_token_count response_token_count eval_count total_output_tokens"
    " output_token_count generation_token_count",
    total="total_tokens total_token_count",
    tool_input="tool_use_prompt_token_count total_tool_use_tokens",
    thinking="thoughts_token_count total_thought_tokens",
    cached="cached_tokens cached_input_tokens cached_input_token_count cached_content_token_count"
    " total_cached_tokens prompt_cache_hit_tokens cache_read cache_read_tokens priority_cache_read flex_cache_read",
    written="cache_creation cache_creation_tokens cache_write_tokens",
    cached_apart="cache_read_input_tokens cache_read_input_token_count",  # Anthropic's and Bedrock's
    written_apart="cache_creation_input_tokens cache_write_input_tokens cache_write_input_token_count",
    five_minutes="ephemeral_5m_input_tokens",
    one_hour="ephemeral_1h_input_tokens cache_write_1h_tokens",
    audio_input="input_audio_tokens",
    audio_output="output_audio_tokens",
    image_output="output_image_tokens",
    audio="audio audio_tokens",
    image="image image_tokens",
)
_DETAILS = _spellings(
    _input="prompt_tokens_details input_tokens_details input_token_details cache_creation"
    " cache_creation_token_details cache_details billed_units",
    _output="completion_tokens_details output_tokens_details output_token_details candidates_tokens_details",
)
_COSTS = ("cost_usd", "total_cost", "cost")
_EXACT_COSTS = _COSTS[:2]  # a gateway's `cost` is also 0 where it knows no price
TOKEN_KEYS = _COUNTS.keys() - _DETAILS.keys()
USAGE_KEYS = {*_COUNTS, *_DETAILS, *_COSTS}


def read_usage(usage: object, model: str = "") -> Usage:
    """From the usage of a provider's response or a framework's message, as JSON or as the client's own object."""
    if not (fields := _fields(usage)):
        return Usage()
    counts: dict[str, int] = {}
    _collect(fields, counts, "")
    get = counts.get
    input, output = get("prompt") or get("input", 0), get("output", 0)
    apart, total = get("cached_apart", 0) + get("written_apart", 0), get("total", 0)
    if total != input + output:  # else the output has the thinking already, as from Google ADK with LiteLLM
        output += get("thinking", 0)
    found = usage_from_counts(
        input + get("tool_input", 0),
        output,
        get("cached") or get("cached_apart", 0),
        max(get("written") or get("written_apart", 0), get("five_minutes", 0) + get("one_hour", 0)),
        total,
        model,
        cache_apart=bool(apart) and "prompt" not in counts and total != input + output,
    )
    found.written_for_an_hour, found.audio_input = get("one_hour", 0), get("audio_input", 0)
    found.audio_output, found.image_output = get("audio_output", 0), get("image_output", 0)
    for key in _COSTS:
        if (cost := fields.get(key)) and type(cost) is not float:
            cost = _fields(cost).get("total_cost", cost)  # Perplexity itemises it
        if amount(cost, MAX_DOLLARS) or (cost == 0 and key in _EXACT_COSTS):
            found.cost_usd = float(cost or 0)
            break
    if fields.get("is_byok"):  # OpenRouter's `cost` is then only its fee
        upstream = amount(_fields(fields.get("cost_details")).get("upstream_inference_cost"), MAX_DOLLARS)
        found.cost_usd = (found.cost_usd or 0) + upstream if upstream else None
    return found


def _fields(value: Any) -> Mapping[str, Any]:
    if type(value) is dict or isinstance(value, Mapping):
        return value
    return {**getattr(value, "__dict__", {}), **(getattr(value, "model_extra", None) or {})}


def _collect(fields: Mapping[str, Any], counts: dict[str, int], side: str, depth: int = 0) -> None:
    for key, value in fields.items():
        if not value:
            continue
        if key in _DETAILS and type(value) is not int:
            for part in (value if type(value) is list else [value]) if depth < 2 else ():
                _collect(_named(_fields(part)), counts, _DETAILS[key], depth + 1)
        elif (meaning := _COUNTS.get(key)) and (tokens := int(amount(value))):
            counts[meaning + side if meaning in ("audio", "image") else meaning] = tokens


def _named(part: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gemini lists its counts by modality, and Bedrock its cache writes by lifetime."""
    if modality := part.get("modality"):
        return {str(getattr(modality, "value", modality)).lower(): part.get("token_count") or part.get("tokenCount")}
    if lifetime := part.get("ttl"):
        return {f"ephemeral_{lifetime}_input_tokens": part.get("inputTokens")}
    return part


def amount(value: Any, most: float = MAX_TOKENS) -> float:
    """A number from 0 to `most`, which may be spelled as text. Anything else is 0."""
    if not value:
        return 0.0
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return number if 0 <= number <= most else 0.0
