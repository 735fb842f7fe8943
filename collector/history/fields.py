"""Reads the times, ids and cells of saved records, however an export spelled them."""

import re
from datetime import UTC, datetime
from typing import Any

from xxhash import xxh3_128_hexdigest

from tripcoil.collector.dialects import values

Record = dict[str, Any]

_HEX = re.compile(r"[0-9a-f]+")
_LATEST = 1e10  # Unix seconds


def seconds(value: Any) -> float:
    """Unix seconds, from ISO 8601, which is UTC with no zone, or a number in any unit. 0 if there is none."""
    if not value or value == "NaT":
        return 0.0
    if type(value) is str and not value.replace(".", "").isdigit():
        time = datetime.fromisoformat(value.removesuffix(" UTC"))
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    number = float(value)
    return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if number / unit < _LATEST), 0.0)


def hex_id(value: Any, digits: int) -> str:
    """The id itself if OpenTelemetry would take it, else a hash of it."""
    if not value:
        return ""
    plain = str(value).lower().removeprefix("0x").replace("-", "")
    is_hex = len(plain) == digits and _HEX.fullmatch(plain)
    return plain if is_hex else xxh3_128_hexdigest(str(value).encode(errors="replace"))[:digits]


def structure(value: Any) -> Any:
    """A list or an object that was saved as text: as JSON, perhaps twice over, or as Python prints it."""
    if type(value) is str and value.startswith("[{'"):
        return values.dig(values.structure(f"{{'list': {value}}}"), "list") or value
    return values.structure(values.decoded(value))


def mapping(value: Any) -> Record:
    return found if type(found := structure(value)) is dict else {}


def present(attributes: Record) -> Record:
    return {key: value for key, value in attributes.items() if value is not None}
