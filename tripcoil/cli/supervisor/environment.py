"""The variables that point a process's exporter at the server. What the user has set stays."""

from collections.abc import Mapping
from urllib.parse import quote, urlsplit

_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
_SIGNALS = ("TRACES", "LOGS", "METRICS")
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
    if otlp or _ENDPOINT not in env:
        protocol = env.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        if token := env.get("TRIPCOIL_AGENT_TOKEN", "").strip():
            ours = [f"{signal}_" for signal in _SIGNALS if f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT" not in env]
            for signal in [""] if len(ours) == len(_SIGNALS) else ours:  # another backend must not get the token
                _extend(env, f"OTEL_EXPORTER_OTLP_{signal}HEADERS", {"authorization": f"Bearer {token}"})
        env[_ENDPOINT] = otlp or _beside(url, 4317 if protocol == "grpc" else 4318)
    return env


def _extend(env: dict[str, str], name: str, pairs: dict[str, str]) -> None:
    kept = [pair for pair in env.get(name, "").split(",") if pair.partition("=")[0].strip().lower() not in ("", *pairs)]
    env[name] = ",".join([*kept, *(f"{key}={quote(value, safe='')}" for key, value in pairs.items())])


def _beside(url: str, port: int) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.removesuffix(f':{parts.port}')}:{port}"
