"""Where a framework's model object sends its requests, which decides their price."""

from operator import attrgetter

_WRAPPED = ("bound", "runnable", "wrapped")  # by LangChain's `bind` and `with_fallbacks`, and by Pydantic AI
_URLS = [attrgetter(path) for path in ("root_client.base_url", "_client.base_url", "base_url", "host")]
_MAX_WRAPPERS = 8


def endpoint(model: object) -> tuple[str, str]:
    """The provider and its URL, each empty if unknown. Classes are named for providers: ChatOllama, BedrockModel."""
    for _ in range(_MAX_WRAPPERS):
        model = next((inner for name in _WRAPPED if (inner := getattr(model, name, None)) is not None), model)
    provider = getattr(model, "system", None) if hasattr(model, "provider") else None
    if not isinstance(provider, str):
        provider = type(model).__name__.removeprefix("Chat").removesuffix("Model") if model is not None else ""
    return provider, _url(model)


def _url(model: object) -> str:
    for read in _URLS:
        try:
            if url := read(model):
                return str(url)
        except AttributeError:
            continue
    arguments = getattr(model, "client_args", None)  # Strands makes a client for each request
    return str(arguments.get("base_url") or "") if isinstance(arguments, dict) else ""
