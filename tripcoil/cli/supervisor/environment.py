"""The variables that point a process's exporter at the server. What the user has set stays."""

from collections.abc import Mapping
from urllib.parse import quote, urlsplit

_ENDPOINTS = [f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT" for signal in ("", "TRACES_", "LOGS_")]
_DEFAULTS = {
    "OTEL_BSP_SCHEDULE_DELAY": "500",
    "OTEL_BLRP_SCHEDULE_DELAY": "500",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "10000",  # at the usual 128, long runs lose their token counts
}


def environment(own: Mapping[str, str], run: str, url: str, otlp: str | None, workflow: str | None) -> dict[str, str]:
    given = {name: value for name, value in own.items() if value or not name.startswith("OTEL_")}
    env = _DEFAULTS | given | {"TRIPCOIL_URL": url, "TRIPCOIL_RUN": run}
    env.pop("TRIPCOIL_OPERATOR_TOKEN", None)  # with it, an agent could lift its own stop
    attributes = {"tripcoil.run": run}
    if workflow:
        env["TRIPCOIL_WORKFLOW"] = attributes["tripcoil.workflow"] = workflow
    _extend(env, "OTEL_RESOURCE_ATTRIBUTES", attributes)
    if otlp or _ENDPOINTS[0] not in env:
        protocol = env.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        # The headers go to every endpoint, and the token is only for ours.
        if (token := env.get("TRIPCOIL_AGENT_TOKEN", "").strip()) and not env.keys() & _ENDPOINTS[1:]:
            _extend(env, "OTEL_EXPORTER_OTLP_HEADERS", {"authorization": f"Bearer {token}"})
        env[_ENDPOINTS[0]] = otlp or _beside(url, 4317 if protocol == "grpc" else 4318)
    return env


def _extend(env: dict[str, str], name: str, pairs: dict[str, str]) -> None:
    kept = [pair for pair in env.get(name, "").split(",") if pair.partition("=")[0].strip().lower() not in ("", *pairs)]
    env[name] = ",".join([*kept, *(f"{key}={quote(value, safe='')}" for key, value in pairs.items())])


def _beside(url: str, port: int) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.removesuffix(f':{parts.port}')}:{port}"
