"""Keeps label values that come from traces few and short, whatever agents send."""

from collections.abc import Callable, Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tripcoil.control.telemetry.families import gauge

OTHER, UNNAMED = "(other)", "(none)"
MAX_LENGTH = 80


class Names:
    """The first `most` names are kept, as are any that `declared` knows. Later ones share one value."""

    def __init__(self, most: int, declared: Callable[[str], bool] = lambda name: False) -> None:
        self.overflowed = False
        self._most, self._declared = most, declared
        self._known: set[tuple[str, str]] = set()

    def __call__(self, name: str | None, within: str = "") -> str:
        """With `within`, the cap is on pairs, so that two capped labels do not multiply."""
        name = (name or UNNAMED)[:MAX_LENGTH]
        if not name.isprintable():
            name = "".join(each if each.isprintable() else "\ufffd" for each in name)
        if (within, name) in self._known or self._declared(name):
            return name
        if len(self._known) >= self._most:
            self.overflowed = True
            return OTHER
        self._known.add((within, name))
        return name


class MetricLabels(Collector):
    def __init__(self, declared_workflow: Callable[[str], bool]) -> None:
        self.workflow = Names(100, declared_workflow)
        self.tool = Names(1000)
        self.model = Names(300)
        self.rule = Names(100)  # plug-ins and Guards may bring their own
        self.outcome = Names(20)

    def collect(self) -> Iterator[Metric]:
        capped = {label: names.overflowed for label, names in vars(self).items()}
        yield gauge("label_capped", f"1 once further values of a label are counted as {OTHER}.", capped, "label")
