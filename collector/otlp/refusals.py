"""Every reason to refuse a request, and how each transport says it."""

from enum import Enum

from google.rpc import code_pb2 as codes
from msgspec import Struct

from tripcoil.collector import errors

# The Python exporters give up if waiting would take them past their 10 s timeout.
RETRY_AFTER_SECONDS = 1


class Refusal(Enum):
    MALFORMED = 400, codes.INVALID_ARGUMENT
    UNAUTHORIZED = 401, codes.UNAUTHENTICATED
    BROWSER = 403, codes.PERMISSION_DENIED
    WRONG_PATH = 404, codes.NOT_FOUND
    WRONG_METHOD = 405, codes.UNIMPLEMENTED
    TOO_SLOW = 408, codes.DEADLINE_EXCEEDED
    TOO_LARGE = 413, codes.RESOURCE_EXHAUSTED  # which, without RetryInfo, is not retried
    WRONG_TYPE = 415, codes.INVALID_ARGUMENT
    OVERLOADED = 503, codes.UNAVAILABLE  # on a 429, Python's HTTP exporter 1.38 drops its spans
    INTERNAL = 500, codes.INTERNAL
    UNAVAILABLE = 503, codes.UNAVAILABLE  # noqa: PIE796

    def __new__(cls, *_: int) -> "Refusal":
        member = object.__new__(cls)
        member._value_ = len(cls.__members__)  # so that two reasons with the same codes stay two
        return member

    def __init__(self, http_status: int, grpc_code: int) -> None:
        self.http_status, self.grpc_code = http_status, grpc_code
        self.worth_retrying = grpc_code == codes.UNAVAILABLE


FOR_ERROR = {  # subclasses first
    errors.TooLarge: Refusal.TOO_LARGE,
    errors.Malformed: Refusal.MALFORMED,
    errors.TooSlow: Refusal.TOO_SLOW,
    errors.Unauthorized: Refusal.UNAUTHORIZED,
    errors.Overloaded: Refusal.OVERLOADED,
    errors.Unavailable: Refusal.UNAVAILABLE,
}


class Refused(Struct):
    reason: Refusal
    message: str
