"""What is remembered of a session. All of it has a greatest size, and is stored by position: add fields at the end."""

from enum import IntEnum
from typing import Any

from msgspec import Struct

from tripcoil.detectors.breaker import Breaker
from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.content import Intent, Tone, ToolContent

MAX_AGENTS = 24
MAX_REQUESTS = 64  # that an agent waits for
TRAIL = 48  # marks
DETAILED = 8  # the latest marks keep their content
MEMORY = 2000  # bytes in each row of hashes
BRIEF_SKETCH = 64  # bytes
LONGEST_NAME = 64  # characters that are kept of a tool's
SHORTEST_TRAIL = 7


class Why(IntEnum):
    """What a call brought, or why it brought nothing."""

    LEARNED = 1  # the result holds something new
    CHANGED = 2  # a change not made before
    NEW_SUBJECT = 3  # another item that a person or a result supplied
    UNKNOWN = 4  # no content to judge by
    ASIDE = 5  # a sleep, or a call made before the last answer was seen
    RECHECK = 6  # the same answer, but something happened since
    WAITED = 7  # the same answer, after real time
    REPEATED = 8  # the same call and answer, with nothing new between
    WALL = 9  # another call, and a failure or emptiness seen before
    RETOLD = 10  # another call, and content seen before

    def __init__(self, value: int) -> None:
        self.is_progress, self.is_stale = value <= 4, value >= 8


# By plain names, as in detectors/kinds.py.
LEARNED, CHANGED, NEW_SUBJECT, UNKNOWN, ASIDE, RECHECK, WAITED, REPEATED, WALL, RETOLD = Why


class Mark(Struct, array_like=True, gc=False):
    """One tool call, as weighed. The fingerprints are those of ToolContent."""

    tool: int
    subject: int
    template: int
    target: int
    answer: int  # the gist of the first result that was like this one
    outcome: int
    tone: Tone
    intent: Intent
    batch: int  # calls asked for together share it
    end: float
    slept: bool  # it was a wait, or came after a long one
    rebuilt: bool  # from a model call's messages, and so timed by the model's clock
    content: ToolContent | None  # only the latest marks keep it
    why: Why = UNKNOWN
    attempts: int = 1  # times in a row that this call gave this answer
    lasted: float = 0  # seconds since the first of them
    doubtful: bool = False  # its answer differs a little, perhaps for a reason
    counts: bool = False  # it differs by a count of the loop's own steps
    moved: bool = False  # its answer has moved toward an end
    wrote: bool = False  # it changed more than a click does
    supplied: float = 0  # how surely its subject was


class Remark(Struct, array_like=True, gc=False):
    """One model message that came with no action."""

    agent: int  # its number
    words: bytes
    text: str
    novel: bool  # it added to the remarks before it
    idle: bool  # it did not, and answered none that did
    ordinal: int
    streak: float  # the agent's idle remarks, less its useful ones
    gist: int = 0
    letter: bool = False  # one text, addressed to another of those that were listed


class Request(Struct, array_like=True, gc=False):
    """A tool call that a model asked for, and that has not arrived. Its times are by the model's clock."""

    tool: int
    id: int  # 0 if unknown
    batch: int
    end: float  # of the model call
    took: float  # seconds, with any messages since the agent last asked for a tool
    idle: float  # seconds before it in which no model call ran
    shared: bool  # another agent's model call came in between
    writes: bool = False  # by the tool's name


class Held(Struct, array_like=True, gc=False):
    """A command in force, kept so that it is not said twice and so that progress can release it."""

    id: str
    action: Action
    scope: Scope
    rule: str
    agent: str | None
    tool: str | None
    call: str | None
    breaker: Breaker


class Agent(Struct, array_like=True):
    name: str
    number: int  # in order of appearance in the turn
    depth: int = 0
    traced: bool = False  # some of its steps came as spans
    ended: bool = False
    latest: float = 0  # when its latest step ended
    paused: float = 0  # seconds since its latest call that were spent in no step
    batch: int = 0  # of its latest step
    spare: bool = False  # never read: fields are stored by position
    awaiting: list[str] = []  # tools that it asked for, which have not returned
    answered: bool = False  # its latest step was a message that asked for none

    old_trail: list[Any] = []  # as format 1 stored it; evidence starts afresh
    seen: bytes = b""  # fingerprints of calls and results
    pieces: bytes = b""  # of long results
    terms: bytes = b""  # of arguments
    drift: float = 0  # its calls' scores, added up and leaking away
    progressed: float = 0  # when it last did

    brief: bytes = b""  # the words of its task
    brief_text: str = ""  # never read
    chain: int = 1  # agents, down to this one, that were given the same brief
    delegated: int = 0  # sub-agents that it has asked for and that are yet to appear
    last_brief_tool: str = ""  # of its latest call, if that call could hold a brief
    handed: bytes = b""  # the latest brief that it gave
    handed_text: str = ""  # never read

    finished: int = 0  # the target of its latest declaration that the task is done
    summary: bytes = b""  # the words of that declaration
    finishes: int = 0  # such declarations in this turn

    held: list[Held] = []
    strikes: int = 0  # attempts that deserved a block
    struck: int = -1  # the batch of the latest
    calm: int = 0  # steps of progress since then
    refused: str = ""  # its latest refused call
    warned: int = -1  # the batch that triggered its latest nudge

    batches: int = 0  # so far
    requests: list[Request] = []
    returned: bytes = b""  # the ids of its latest tool calls
    spoke: float = 0  # when its latest model call ended
    quickest: float = 0  # seconds: the shortest of its model calls whose tool calls were seen
    called_from: float = 0  # when its latest tool call began
    called: float = 0  # and ended
    called_in: int = -1  # that call's batch
    clock: int = 0  # what timed that call

    trail: list[Mark] = []
    words: bytes = b""  # of results
    usual: bytes | None = None  # the words that every result has held, such as a wrapper's
    varied: bool = False  # its results have differed, so that `usual` is not merely their one wording
    usual_ids: float | None = None  # how many new ids nearly every result holds
    noisy: bytes = b""  # the labels of figures that come with every result
    flags: bool = False  # its tools flag their failures, so a result that only reads as one may be none
    shown: bool = False  # a harness shows it the effect of each action
    said: bytes = b""  # the words that its model wrote beside its calls
    said_new: float = 0.5  # the share of the latest that were new
    repeating: float = 0.1  # this and the next are the moving averages of Features
    stalling: float = 0.1
    page: bytes = b""  # the words of what a harness last showed it
    refs: bytes = b""  # its numbers, if they are all that changed in it

    def __post_init__(self) -> None:
        if self.old_trail:  # its fingerprints were made in another way
            self.old_trail, self.seen, self.pieces, self.terms, self.drift = [], b"", b"", b"", 0.0

    def has_seen(self, fingerprint: int) -> bool:
        return self.seen.rfind(fingerprint.to_bytes(4, "little")) >= 0

    def forget(self, share: float) -> None:
        """Cuts its memory down to a share of the full size, oldest first."""
        room = int(MEMORY * share) // 4 * 4
        self.seen, self.pieces, self.terms = self.seen[-room:], self.pieces[-room:], self.terms[-room // 8 * 2 :]
        self.words, self.said = self.words[-room:], self.said[-room // 8 * 2 :]
        del self.trail[: -max(SHORTEST_TRAIL, int(TRAIL * share))]
        del self.requests[: -int(MAX_REQUESTS * share)]
        for mark in self.trail[: -max(1, int(DETAILED * share))]:
            mark.content = None


class LoopState(Struct, array_like=True):
    """One session's evidence. Bounded, and stored as MessagePack. A new one has none."""

    agents: dict[str, Agent] = {}
    current: str = ""  # the agent of the latest step
    share: float = 1  # of a full memory, that each agent gets
    trace: str = ""
    latest: float = 0
    began: float = 0  # the latest start of a turn that the application has stated
    unanswered: bool = False  # the turn has only its user step
    finished: bool = False  # the turn's root span has ended
    changed: float = 0  # when any agent last changed something
    fan_out: int = 0
    delegating: list[str] = []  # tools that were seen to start sub-agents
    passed_on: int = 0  # briefs that sub-agents handed down unchanged in this turn

    prompts: list[int] = []  # gists
    given: bytes = b""  # words that people supplied
    offered: bytes = b""  # words that results supplied
    offers_more: bool = False  # a person or a result supplied more than is kept
    remarks: list[Remark] = []  # since the last progress by an action
    spoken: bytes = b""  # the words of those remarks
    gap: float = 0  # seconds of silence before the latest prompt

    spoke: float = 0  # when the latest model call or user step ended
    called: float = 0  # when the latest tool call did, which another host may have timed
    skew: float = 0  # what to add to a model call's time to compare it with a tool call's
    unspoken: bool = False  # no model call of this turn has arrived
    advances: bytes = b""  # fingerprints of the latest steps that were progress, whichever agent took them
    restarts: int = 0  # turns in a row that a machine began after a stop, with nothing new
    stopped: bool = False  # a loop ended this turn
    reminded: bool = False  # its prompt had some new words


def calls_since_progress(trail: list[Mark]) -> int:
    for count, mark in enumerate(reversed(trail)):
        if mark.why.is_progress:
            return count
    return len(trail)


def remember(memory: bytes, more: bytes, room: int) -> bytes:
    """Adds to a row of hashes, forgetting its oldest."""
    return (memory + more)[-room:]
