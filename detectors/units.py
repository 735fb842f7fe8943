"""What every section of a policy is made of."""

import re
from typing import Annotated

from msgspec import Meta, Struct

_SECONDS_IN = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_WRITTEN = r"^(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)?$"

# Seconds, written as a number or as 500ms, 12s, 15m, 2h or 1d.
Duration = Annotated[float, Meta(ge=0, le=3650 * 86400, extra_json_schema={"pattern": _WRITTEN})]


class Section(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


def parse_duration(written: str) -> float:
    found = re.match(_WRITTEN, written.strip().lower())
    if not found:
        raise ValueError(f"Expected a duration such as 30s, 15m or 2h, got {written!r}")
    return float(found[1]) * _SECONDS_IN[found[2] or "s"]
