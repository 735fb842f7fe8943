"""The base classes of a policy's sections, and durations, times and sizes as people write them."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct

_SECONDS_IN = {
    name: seconds
    for seconds, names in {
        604800.0: "w week weeks",
        86400.0: "d day days",
        3600.0: "h hr hrs hour hours",
        60.0: "m min mins minute minutes",
        1.0: "s sec secs second seconds",
        0.001: "ms",
    }.items()
    for name in names.split()
}
_BYTES_IN = {f"{prefix}b": 1000**power for power, prefix in enumerate(["", "k", "m", "g", "t"])} | {
    f"{prefix}{suffix}": 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("i", "ib")
}
_WRITTEN = r"^(\d{1,15}(?:\.\d+)?)\s?([A-Za-z]*)$"

# Seconds, written as a number or as 500ms, 12s, 15m, 2h or 1d.
Duration = Annotated[float, Meta(ge=0, le=3650 * 86400, extra_json_schema={"pattern": _WRITTEN})]
# Bytes, written as 500MB, 10GB or 10GiB.
Size = Annotated[float, Meta(ge=10**6, le=10**15, extra_json_schema={"pattern": _WRITTEN})]


class Section(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Inheriting(Section, kw_only=True):
    """A section that takes the keys that it leaves out from broader sections."""

    explicit: tuple[str, ...] = ()  # keys that were set to their default, as in `approval: none`; not a policy key


def parse_duration(written: str) -> float:
    found = re.match(_WRITTEN, written.strip().lower())
    if not found or (found[2] or "s") not in _SECONDS_IN:
        raise ValueError(f"Expected a duration such as 30s, 15m or 2h, got {written!r}")
    return float(found[1]) * _SECONDS_IN[found[2] or "s"]


def parse_time(written: str, now: float) -> float:
    """Unix seconds, from a date, a month, a time (in UTC, unless it names an offset) or an age before `now`."""
    written = written.strip()
    with suppress(ValueError):
        parsed = datetime.fromisoformat(f"{written}-01" if re.fullmatch(r"\d{4}-\d\d", written) else written)
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    with suppress(ValueError):
        if written[-1:].isalpha():  # a bare number could be seconds, days or a year
            return max(now - parse_duration(written), 0.0)
    raise ValueError("takes a date such as 2027-01-31, a time such as 2027-01-31T09:00, or an age such as 7d")


def format_duration(seconds: float) -> str:
    unit = next((unit for unit in ("d", "h", "min") if seconds and seconds % _SECONDS_IN[unit] == 0), "s")
    return f"{seconds / _SECONDS_IN[unit]:.9f}".rstrip("0").rstrip(".") + unit


def parse_size(written: str) -> float:
    found = re.match(_WRITTEN, written.strip().lower())
    size = float(found[1]) * _BYTES_IN.get(found[2], 0) if found else 0
    if size < 10**6:
        raise ValueError(f"Expected a size of 1MB or more with its unit, such as 500MB or 10GB, got {written!r}")
    return size


def format_size(size: float) -> str:
    unit = next((unit for unit in ("gb", "mb") if size % _BYTES_IN[unit] == 0), "b")
    return f"{size / _BYTES_IN[unit]:.0f}{unit.upper()}"
