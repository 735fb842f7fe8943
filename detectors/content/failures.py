"""The class of a failure, and how long it asks the caller to wait. All of it reads lower-case text."""

import re

from tripcoil.detectors.content.records import ErrorClass

MAX_RETRY_AFTER = 86_400.0

# The first class with a clue wins. Clues are matched with spaces, hyphens and underscores taken out.
_CLUES = [
    (ErrorClass.RATE_LIMIT, "ratelimit toomanyrequests throttl quota resourceexhausted slowdown"),
    (ErrorClass.TIMEOUT, "timedout timeouterror timeoutex readtimeout connecttimeout gatewaytimeout deadline"),
    (ErrorClass.DENIED, "denied forbidden unauthori unauthentic permission credential revoked expired"),
    (ErrorClass.DENIED, "invalidapikey invalidtoken"),
    (ErrorClass.UNAVAILABLE, "unavailable unreachable badgateway overloaded internalserver isdown outage hungup econn"),
    (ErrorClass.UNAVAILABLE, "connectionerror connecterror connectionre connectionclosed connectionabort"),
    (ErrorClass.UNAVAILABLE, "notconnect toconnect resolvehost invalidresponse"),
    (ErrorClass.NOT_FOUND, "notfound nosuch n'texist notexist enoent unknowncolumn unknowntool unknowncommand"),
    (ErrorClass.INVALID, "invalid validation required mustbe syntax usage: badrequest unprocessable declined"),
    (ErrorClass.INVALID, "valueerror typeerror missingarg missingfield missingparam"),
]
_CLASS_OF_CLUE = {clue: kind for kind, clues in _CLUES for clue in clues.split()}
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
    squeezed = text.translate(None, b" _-").decode("latin-1")  # `in` is three times as quick on str
    worded = _CLASS_OF_CLUE.get(next(filter(squeezed.__contains__, _CLASS_OF_CLUE), ""), ErrorClass.OTHER)
    if (b"4" in text or b"5" in text) and (status := _STATUS.search(text)):
        code = int(status[1] or status[2])
        return worded if (code, worded) == (403, ErrorClass.RATE_LIMIT) else _CLASS_OF_STATUS[code]
    if worded is ErrorClass.OTHER and "timeout" in squeezed and "timeout=" not in squeezed:
        return ErrorClass.TIMEOUT
    return worded


def is_malformed(text: bytes) -> bool:
    """Whether a command was turned away unread, for its syntax."""
    return b"syntax" in text or b"usage:" in text or b"--help" in text


def retry_after(text: bytes) -> float | None:
    if b"try" not in text or not (found := _RETRY_AFTER.search(text)):
        return None
    return min(float(found[2]) * _SECONDS_IN.get(found[3] or found[1], 1.0), MAX_RETRY_AFTER)
