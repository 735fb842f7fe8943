"""The class of a failure, and how long it asks the caller to wait. All of it reads lower-case text."""

import re

from tripcoil.detectors.content.clues import finder_of
from tripcoil.detectors.content.records import ErrorClass

MAX_RETRY_AFTER = 86_400.0

# The first class with a clue wins. Clues are matched with spaces, hyphens and underscores taken out.
_HAS_A_CLUE = {
    ErrorClass.RATE_LIMIT: finder_of("ratelimit|toomanyrequests|throttl|quota|resourceexhausted|slowdown"),
    ErrorClass.TIMEOUT: finder_of("timedout|timeouterror|timeoutex|readtimeout|connecttimeout|gatewaytimeout|deadline"),
    ErrorClass.DENIED: finder_of(
        "denied|forbidden|unauthori|unauthentic|permission|credential|revoked|expired|invalidapikey|invalidtoken"
    ),
    ErrorClass.UNAVAILABLE: finder_of(
        "unavailable|unreachable|badgateway|overloaded|internalserver|isdown|outage|hungup|econn",
        "connectionerror|connecterror|connectionre|connectionclosed|connectionabort",
        "notconnect|toconnect|resolvehost|invalidresponse",
    ),
    ErrorClass.NOT_FOUND: finder_of(
        "notfound|nosuch|n'texist|notexist|enoent|unknowncolumn|unknowntool|unknowncommand"
    ),
    ErrorClass.INVALID: finder_of(
        "invalid|validation|required|mustbe|syntax|usage:|badrequest|unprocessable|declined",
        "valueerror|typeerror|missingarg|missingfield|missingparam",
    ),
}
_may_state_a_status = re.compile(rb"[45]\d\d\b").search
# A status counts only where a message would state one.
_STATUS = re.compile(
    rb"(?:^|status\w{0,5}\W{1,4}|code\W{1,4}|http\S{0,5}\W|(?:error|exception)\W{1,3})([45]\d\d)(?![\w.])"
    rb"|([45]\d\d) (?:client|server) error"
)
_CLASS_OF_STATUS = {
    **dict.fromkeys(range(400, 500), ErrorClass.INVALID),
    **dict.fromkeys(range(500, 600), ErrorClass.UNAVAILABLE),
    **dict.fromkeys((408, 504), ErrorClass.TIMEOUT),
    **dict.fromkeys((401, 402, 403, 407), ErrorClass.DENIED),
    **dict.fromkeys((404, 410), ErrorClass.NOT_FOUND),
    429: ErrorClass.RATE_LIMIT,
}
_RETRY_AFTER = re.compile(
    rb"(?:retry|try again)[ _-]?(?:after|in|delay)[_-]?(ms|s|seconds)?\W{0,4}(\d{1,9}(?:\.\d+)?) ?(ms|milli|m|h)?"
)
_SECONDS_IN = {b"ms": 0.001, b"milli": 0.001, b"m": 60.0, b"h": 3600.0}


def error_class(text: bytes) -> ErrorClass:
    """A stated status beats the words, except that some services send their rate limits as a 403."""
    if _may_state_a_status(text) and (status := _STATUS.search(text)):
        code = int(status[1] or status[2])
        if code == 403 and _worded_class(text) is ErrorClass.RATE_LIMIT:
            return ErrorClass.RATE_LIMIT
        return _CLASS_OF_STATUS[code]
    return _worded_class(text)


def _worded_class(text: bytes) -> ErrorClass:
    squeezed = text.translate(None, b" _-")
    for kind, has_a_clue in _HAS_A_CLUE.items():
        if has_a_clue(squeezed):
            return kind
    return ErrorClass.TIMEOUT if b"timeout" in squeezed and b"timeout=" not in squeezed else ErrorClass.OTHER


def retry_after(text: bytes) -> float | None:
    if b"try" not in text or not (found := _RETRY_AFTER.search(text)):
        return None
    return min(float(found[2]) * _SECONDS_IN.get(found[3] or found[1], 1.0), MAX_RETRY_AFTER)
