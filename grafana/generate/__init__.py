"""The dashboards as code. `python -m grafana.generate` writes them to grafana/dashboards."""

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.generate import cost, detectors, fleet, pipeline


def dashboards() -> dict[str, str]:
    """JSON, by file name."""
    encode = JSONEncoder(sort_keys=True, indent=1).encode
    built = [module.dashboard().build() for module in (fleet, cost, detectors, pipeline)]
    return {f"{each.uid}.json": encode(each) + "\n" for each in built}
