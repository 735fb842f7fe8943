"""What a call's result or error says of how it went, where its span's status does not."""

import re
from typing import Any

from tripcoil.collector.dialects.messages import plain
from tripcoil.collector.dialects.values import decoded, dig, text
from tripcoil.detectors.command import MARKER

_WRAPPING = 300  # characters that a framework may put before a refusal
_BEFORE_REFUSAL = re.compile(r"\W*|.*(error|exception|fail|blocked|paused|stopped|tripped|denied).*", re.IGNORECASE)
_FAILURE = re.compile(
    r"""\s*( \{\s*["']error["']\s*:\s*(?!null|none|false|["']{2})\S
           | traceback\ \(
           | (an\ |tool\ )?error(\ (occurred|executing|while|calling)\b|\s*:(?!\s*(0|none)\b))
           | [\w.]{1,80}(error|exception)[:(] )""",
    re.IGNORECASE | re.VERBOSE,
)


def is_refusal(value: Any) -> bool:
    """tripcoil's marker comes first, after at most a framework's words for an error. Further in, it is only quoted."""
    if type(value) is dict:
        return any(type(each) is str and each.startswith(MARKER) for each in value.values())
    if type(value) is not str or (position := value.find(MARKER, 0, _WRAPPING)) < 0:
        return False
    if value[0] == "{" and type(structure := decoded(value)) is dict:
        return is_refusal(structure) or is_refusal(plain(structure.get("content")))
    return _BEFORE_REFUSAL.fullmatch(value[:position]) is not None


def is_mcp_error(result: Any) -> bool:
    if type(result) is str and "isError" not in result:
        return False
    return dig(decoded(result), "isError") is True


def begins_like_a_failure(result: Any) -> bool:
    """For a call with no span, whose result's first words are all there is to go by."""
    return _FAILURE.match(text(result)) is not None
