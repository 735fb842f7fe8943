"""What is kept of a call and of a message. Fingerprints are 32-bit hashes; a sketch is a row of 16-bit ones."""

from enum import IntEnum, StrEnum

from msgspec import Struct


class ErrorClass(StrEnum):
    NONE = ""
    RATE_LIMIT = "rate_limit"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"  # 5xx, or no connection
    DENIED = "denied"
    INVALID = "invalid"  # the caller's arguments
    NOT_FOUND = "not_found"
    OTHER = "other"


class Intent(IntEnum):
    """What a call seems to be for. Only a hint: every rule also works on UNKNOWN."""

    UNKNOWN = 0
    READ = 1
    EDIT = 2
    EFFECT = 3  # reaches outside: a message, a payment, a ticket
    NOTE = 4  # the agent writes to itself
    WAIT = 5
    HANDOFF = 6  # passes the work to another agent
    FINISH = 7  # declares the task done


class Bulk(IntEnum):
    UNKNOWN = 0  # the result was not recorded
    BLANK = 1
    BRIEF = 2  # an acknowledgement, or one fact
    SHORT = 3
    LONG = 4  # compared piece by piece


class Tone(IntEnum):
    PLAIN = 0
    FAILURE = 1  # flagged as one, or worded as one
    EMPTY = 2  # "no results", []
    PENDING = 3  # "not yet"
    DONE = 4  # an acknowledgement


class ToolContent(Struct, array_like=True, gc=False):
    call: str = ""  # empty when the arguments are unknown
    arguments_excerpt: str = ""
    result_excerpt: str = ""
    error_class: ErrorClass = ErrorClass.NONE  # also set for a result that only reads as a failure
    retry_after: float | None = None

    subject: int = 0  # the call, without spacing and remarks
    template: int = 0  # the subject, without its numbers
    target: int = 0  # the tool and those arguments that are not prose
    terms: bytes = b""  # the words of the arguments
    ordinal: int = 0  # the sum of its numbers, which rises evenly when an agent counts
    paging: bool = False  # an argument is a page, an offset or a cursor
    wordy: bool = False  # an argument is a sentence or more
    terse: bool = False  # every argument is a name or a number
    intent: Intent = Intent.UNKNOWN
    sleep: float = 0.0  # seconds that the arguments ask to sleep

    bulk: Bulk = Bulk.UNKNOWN
    tone: Tone = Tone.PLAIN
    malformed: bool = False  # the failure is about the syntax of the call
    outcome: int = 0  # the result, without clocks, durations and request ids
    fact: int = 0  # the outcome, without echoes of the arguments
    gist: int = 0  # the fact, without numbers and ids
    blamed: bytes = b""  # the words of the call that a short failure quotes
    order: int = 0  # of a long result's pieces, which its gist leaves out
    receipt: int = 0  # the ids in a short result
    stamp: float = 0.0  # the sum of the times that the result states, in seconds
    lines: bytes = b""  # a sample of a long result's pieces
    prose: bytes = b""  # the same, without digits
    offers: bytes = b""  # the result's words, from which later calls may take their subjects
    offers_more: bool = False  # than are kept
    figures: tuple[float, ...] = ()  # of a failure; see figures.py
    request_id: int = 0  # the request or trace id that a short success's outcome leaves out
    id_label: bytes = b""  # the word that it goes by, as a sketch
    spaces: int = 0  # in the arguments


class TextContent(Struct, array_like=True, gc=False):
    excerpt: str = ""
    gist: int = 0  # the text, without its numbers and ids
    words: bytes = b""
    ordinal: int = 0  # the sum of its numbers
    offers_more: bool = False  # it names more than its words hold
