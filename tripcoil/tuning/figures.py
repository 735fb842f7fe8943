"""Rates with their uncertainty, percentiles in fixed memory, and how numbers are written."""

import math
from collections import Counter
from dataclasses import dataclass

_Z = 1.96  # 95%


@dataclass
class Rate:
    hits: int = 0
    of: int = 0

    def count(self, hit: bool) -> None:
        self.hits += hit
        self.of += 1

    @property
    def share(self) -> float:
        return self.hits / self.of if self.of else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """The Wilson score interval, which is also valid with no hits."""
        if not self.of:
            return 0.0, 1.0
        middle = self.hits + _Z**2 / 2
        reach = _Z * math.sqrt(self.hits * (1 - self.share) + _Z**2 / 4)
        return max((middle - reach) / (self.of + _Z**2), 0.0), min((middle + reach) / (self.of + _Z**2), 1.0)

    def __str__(self) -> str:
        return f"{self.hits:,} of {self.of:,} ({percent(self.share)})" if self.of else "none"

    def with_interval(self) -> str:
        low, high = self.interval
        return f"{str(self)[:-1]}, CI {percent(low)[:-1]}-{percent(high)})" if self.of else "none"


class Histogram:
    """Counts values rounded to three digits, so its size does not depend on how many there are."""

    def __init__(self) -> None:
        self.counts: Counter[float] = Counter()

    def add(self, value: float) -> None:
        self.counts[float(f"{value:.3g}")] += 1

    def percentile(self, percentile: float) -> float:
        left = math.ceil(self.counts.total() * percentile / 100)
        for value in sorted(self.counts):
            if (left := left - self.counts[value]) <= 0:
                return value
        return 0.0


def percent(share: float) -> str:
    if share in (0, 1):
        return f"{share:.0%}"
    return f"{share:.2%}" if share < 0.001 or share > 0.999 else f"{share:.1%}"


def amount(value: float) -> str:
    for least, unit, letter in [(1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k")]:
        if value >= least:
            return f"{float(f'{value / unit:.3g}'):g}{letter}"
    return f"{value:,.0f}"


def dollars(value: float) -> str:
    return "$0" if not value else f"${value:,.2f}" if value >= 0.1 else f"${value:.4f}".removesuffix("00")


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    return f"{seconds / 60:.0f}m" if seconds < 6000 else f"{seconds / 3600:,.1f}h"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
