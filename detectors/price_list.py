"""Finds a model's rates in the list that genai-prices ships, however a cloud or a gateway spells its id."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple


class Rates(NamedTuple):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    input_audio: float
    output_audio: float
    output_image: float


Tiered = list[tuple[int, Rates]]  # by the length of input past which they hold, longest first
Tiers = tuple[tuple[int, float], ...]

FREE: Tiered = [(-1, Rates(*[0.0] * len(Rates._fields)))]
_MODELS_CACHED = 1024
_PERIOD = 1800  # seconds; some prices change with the date or the time of day
_LAST_PERIOD = 4_102_444_800 // _PERIOD  # a span's clock can be past any date
# The rate that stands in for one that a model does not list.
_OTHERWISE = {"output_audio": "output", "output_image": "output"}

_ALWAYS_FREE = re.compile(r"(:|openrouter/)free$|\b(omni|text)-moderation")  # OpenAI's; Mistral charges for its own
_LOCAL_RUNTIME = re.compile(r"ollama|lm[-_ ]?studio|llama[-_.]?cpp|llamafile|gpt4all|vllm|^mlx")
# Ollama, Docker Model Runner, LM Studio
_LOCAL_SERVER = re.compile(r":1[12]434\b|model-runner\.docker|\b(localhost|127\.0\.0\.1|host\.docker\.internal):1234\b")
# Ollama's tags, and files of weights. Bedrock's ":0" and OpenRouter's ":nitro" are neither.
_LOCAL_ID = re.compile(
    r":(latest|(e|\d+x)?[\d.]+[bm]|i?q\d\w*|fp16)(-|$)|^(llama|phi|gemma|qwen|granite)[\d.]+:"
    r"|[-.]gguf\b|^(mlx|lmstudio)-community/"
)
# These run only at their makers, whatever proxy is in front of them. So does what Ollama hosts.
_NEVER_LOCAL = re.compile(r"claude|gemini|grok|gpt-?[3-9](?!all)|(^|/)o\d\b|\bnova-|text-embedding-(3|ada)|[-:]cloud$")

_VENDORS = ("anthropic", "amazon", "meta", "mistral", "deepseek", "openai", "qwen", "writer", "cohere", "ai21")
_BEDROCK_ID = re.compile(r"(?:(global|us|us-gov|eu|apac|au|jp|ca)\.)?([a-z]+|ai21)\.([a-z].*?)(?:-v\d+)?(?::\w+)*")
_PROVIDER_IDS = {"aws": "bedrock", "gcp": "google", "az": "azure", "x_ai": "x-ai", "fireworks_ai": "fireworks"}


def listed_rates(model: str, provider: str, server: str, at: float) -> Tiered:
    """Empty if the model is not listed. The library's own calculation is too slow for each call."""
    return _rates(model, provider, server, min(int(at // _PERIOD), _LAST_PERIOD))


@lru_cache(_MODELS_CACHED)
def _rates(model: str, provider: str, server: str, period: int) -> Tiered:
    model, provider, server = model.lower(), provider.lower(), server.lower()
    if _is_free(model, provider, server):
        return FREE
    if (found := _find(model, provider, server)) is None:
        return []
    prices = found.get_prices(datetime.fromtimestamp(period * _PERIOD, UTC))
    if prices.input_mtok is None and prices.output_mtok is None:
        return []
    kinds: dict[str, Tiers] = {}
    for kind in Rates._fields:
        otherwise = ((-1, 0.0),) if kind in ("input", "output") else kinds[_OTHERWISE.get(kind, "input")]
        if kind == "cache_write_1h":  # only Anthropic has it, at twice the price of input
            otherwise = tuple((past, 2 * rate) for past, rate in otherwise)
        kinds[kind] = _tiers(getattr(prices, f"{kind}_mtok", None)) or otherwise
    lengths = sorted({past for tiers in kinds.values() for past, _ in tiers}, reverse=True)
    return [
        (length, Rates(*(max(tier for tier in tiers if tier[0] <= length)[1] for tiers in kinds.values())))
        for length in lengths
    ]


def _tiers(rate: Any) -> Tiers:
    if hasattr(rate, "tiers"):
        return ((-1, float(rate.base)), *((tier.start, float(tier.price)) for tier in rate.tiers))
    return () if rate is None else ((-1, float(rate)),)


def _is_free(model: str, provider: str, server: str) -> bool:
    """An address on this machine does not show it, since a proxy for paid models has one too."""
    if _ALWAYS_FREE.search(model):
        return True
    if _NEVER_LOCAL.search(model) or "ollama.com" in server:
        return False
    runtime, *rest = re.split("[/:]", model, maxsplit=1)
    by_runtime = _LOCAL_RUNTIME.search(provider) or (rest and _LOCAL_RUNTIME.search(runtime))
    if by_runtime or _LOCAL_SERVER.search(server):
        return True
    prefix = runtime if rest and _LOCAL_ID.search(rest[0]) else ""  # in `mistral:7b` it is the model
    return bool(_LOCAL_ID.search(model)) and not (_seller_at(server) or _is_seller(provider) or _is_seller(prefix))


def _is_seller(name: str) -> bool:
    """Clients report "openai" for any compatible server, a local one too."""
    from genai_prices.data import providers

    sellers = (*(each.id for each in providers), *_PROVIDER_IDS, "bedrock", "vertex", "xai")
    return re.split("[-_. ]", name)[0] in {re.split("[-_]", each)[0] for each in sellers} - {"openai"}


def _seller_at(server: str) -> str:
    from genai_prices.data import providers

    url = server if "//" in server else f"https://{server.removesuffix(':443')}/"
    return next((each.id for each in providers if server and re.match(each.api_pattern, url)), "")


@lru_cache(_MODELS_CACHED)
def _find(model: str, provider: str, server: str) -> Any:
    if not model:
        return None
    from genai_prices.data import providers  # slow to load, and traffic without model calls never needs it
    from genai_prices.data_snapshot import DataSnapshot

    snapshot = DataSnapshot(providers, from_auto_update=False)  # a fresh one, since its own cache has no bound
    # Clients report "openai" for any compatible server, so its address says more.
    for reference, seller in _candidate_ids(model, _seller_at(server) or provider.partition(".")[0]):
        try:
            return snapshot.find_provider_model(reference, None, _PROVIDER_IDS.get(seller, seller) or None, None)[1]
        except LookupError:
            continue
    return None


def _candidate_ids(model: str, seller: str) -> Iterator[tuple[str, str]]:
    """The ids and sellers to look up, the most exact first. An empty seller means the model's maker."""
    name = model.rpartition("/")[2]  # without a gateway's prefix, an ARN, or Vertex's publishers/.../models/
    prefix, *rest = re.split("[/:]", model, maxsplit=1)
    on_bedrock = seller in ("aws", "amazon") or "bedrock" in seller
    if bedrock := _BEDROCK_ID.fullmatch(name.removeprefix("bedrock:")):
        region, vendor, own = bedrock.groups()
        # Claude costs more in one region, but OpenLLMetry drops "global." from the id.
        if region or vendor != "anthropic":
            yield bedrock[0], "bedrock"
            yield f"{vendor}.{bedrock[0].partition(vendor + '.')[2]}", "bedrock"
        yield own, ""
        yield bedrock[0], "bedrock"
        yield f"us.{bedrock[0]}", "bedrock"
    if on_bedrock:  # OpenLLMetry also drops the vendor
        yield from [(name, "")] if "claude" in name else [(f"{vendor}.{name}", "bedrock") for vendor in _VENDORS]
    if "@" in name[1:]:  # Vertex's version
        yield name, "google"
        yield name.replace("@", "-"), ""
        yield name.partition("@")[0], ""
    yield model, seller
    if rest:
        yield rest[0], prefix
    yield model, ""
    yield name, seller
    yield name, ""
    yield name.replace("gpt-35", "gpt-3.5"), "openai"  # Azure's spelling; and embeddings, which name no maker
    if "-claude" in name:  # a reseller's prefix, as at Databricks
        yield name[name.index("claude") :], ""
    if "/" in model:  # OpenRouter's ids, which may end in a variant such as ":nitro"
        yield "/".join(model.split("/")[-2:]).partition(":")[0], "openrouter"
