"""What every section of a policy is made of."""

import re
from typing import Self

from msgspec import Struct

_SECONDS_IN = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}


class Section(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Duration(float):
    """Seconds, written as a number or as `500ms`, `12s`, `15m`, `2h` or `1d`."""

    PATTERN = r"^(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)?$"
    LONGEST = 3650 * 86400

    @classmethod
    def parse(cls, written: object) -> Self:
        found = re.match(cls.PATTERN, str(written).strip().lower())
        if not found:
            raise ValueError(f"Expected a duration such as 30s, 15m or 2h, got {written!r}")
        seconds = float(found[1]) * _SECONDS_IN[found[2] or "s"]
        if seconds > cls.LONGEST:
            raise ValueError(f"Expected a duration of at most ten years, got {written!r}")
        return cls(seconds)
