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
    INPUT = 8  # a key, a click or a move, whose effect shows elsewhere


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
    terms: bytes = b""  # the words and numbers of the arguments
    ordinal: int = 0  # the sum of its numbers, which rises when an agent counts
    paging: bool = False  # it names a page, an offset or a cursor
    wordy: bool = False  # an argument is a sentence or more
    unused_terse: bool = False  # fields are stored by position, so this and the others like it keep their places
    intent: Intent = Intent.UNKNOWN
    sleep: float = 0  # seconds that the arguments ask to sleep

    bulk: Bulk = Bulk.UNKNOWN
    tone: Tone = Tone.PLAIN
    unused_malformed: bool = False
    outcome: int = 0  # the result, without its ids, its order and echoes of the arguments
    wording: int = 0  # the gist, with the echoes
    gist: int = 0  # the outcome, without its numbers
    echoed: bytes = b""  # the words of the call that the result repeats
    digits: int = 0  # the numbers that are not among `figures`
    unused_receipt: int = 0
    unused_stamp: float = 0
    words: bytes = b""  # those at each end of the result that are no echoes
    pieces: bytes = b""  # a sample of a long result's lines, sentences and objects, without digits
    offers: bytes = b""  # the result's first words and numbers, from which later calls may take their subjects
    offers_more: bool = False  # than are kept
    figures: tuple[float, ...] = ()  # the numbers and times at each end of the result
    tool: int = 0  # the tool that did the work, which a generic tool names in its arguments
    ids: bytes = b""  # at each end of the result
    unused_spaces: int = 0
    labels: bytes = b""  # the word before each of `figures`
    sampled: bool = False  # the result is so long that `pieces` come from only parts of it


class TextContent(Struct, array_like=True, gc=False):
    excerpt: str = ""
    gist: int = 0  # the text, without its numbers and ids
    words: bytes = b""
    ordinal: int = 0  # the sum of its numbers
    offers_more: bool = False  # it names more than its words hold
    numbers: bytes = b""  # with its ids, and the numbers within a range that it names
    repeated: int = 0  # its length, if it ends by repeating itself
