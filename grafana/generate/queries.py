"""PromQL that is right with any number of processes. Metrics are named without the prefix `tripcoil_`."""

RANGE, BAR = "$__range", "$__interval"
WORKFLOW = 'workflow=~"$workflow"'
_FLEET_LABELS = "workflow, rule, action, cause, service, state"


def series(metric: str, *matchers: str) -> str:
    name = metric if metric.startswith("process_") else f"tripcoil_{metric}"
    return name + "{" + ", ".join(['job=~"$job"', 'instance=~"$instance"', *matchers]) + "}"


def events(metric: str, *matchers: str, by: str = "", over: str = RANGE) -> str:
    """A counter's rise. `increase` alone would miss the event that makes a series, such as a rule's first trip."""
    counter = series(metric, *matchers)
    new = f"max_over_time({counter}[{over}]) unless last_over_time({counter}[10m] offset {over})"
    return f"sum by ({by}) (({new}) or increase({counter}[{over}]))"


def rate(metric: str, *matchers: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series(metric, *matchers)}[$__rate_interval]))"


def now(metric: str, *matchers: str, by: str = "") -> str:
    """A gauge of the whole fleet, which every control process reports alike."""
    return f"sum by ({by}) (max by ({_FLEET_LABELS}) ({series(metric, *matchers)}))"


def quantile(share: float, histogram: str, *matchers: str, by: str = "", over: str | None = None) -> str:
    buckets, labels = f"{histogram}_bucket", f"le, {by}" if by else "le"
    counts = events(buckets, *matchers, by=labels, over=over) if over else rate(buckets, *matchers, by=labels)
    return f"histogram_quantile({share}, {counts})"


def top(query: str, most: int = 15) -> str:
    return f"topk({most}, {query} > 0)"
