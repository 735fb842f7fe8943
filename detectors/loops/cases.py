"""The cases that a tool call can be, and what each adds to an agent's drift. The weights are plain, refittable data."""

from enum import IntEnum


class Why(IntEnum):
    """What a step brought, or why it brought nothing."""

    LEARNED = 1  # the result holds something new
    CHANGED = 2  # a change not made before
    NEW_SUBJECT = 3  # another item that the user or a result supplied
    UNKNOWN = 4  # no content to judge by
    ASIDE = 5  # a note, a sleep, or a call made before the last answer was seen
    RECHECK = 6  # the same answer, but something happened since
    WAITED = 7  # the same answer, after real time
    REPEATED = 8  # the same call and answer, with nothing new between
    WALL = 9  # another call, and a failure or emptiness seen before
    RETOLD = 10  # another call, and content seen before

    def __init__(self, value: int) -> None:
        self.is_progress, self.is_stale = value <= 4, value >= 8


# By plain names, as in detectors/kinds.py.
LEARNED, CHANGED, NEW_SUBJECT, ASIDE = Why.LEARNED, Why.CHANGED, Why.NEW_SUBJECT, Why.ASIDE
WAITED, REPEATED, WALL, RETOLD = Why.WAITED, Why.REPEATED, Why.WALL, Why.RETOLD

# A positive weight is added to the drift. A negative one is the share of the drift that is forgiven.
CASES: dict[str, tuple[Why, float]] = {
    # An answer not seen before.
    "news": (Why.LEARNED, -0.7),
    "recovered": (Why.LEARNED, -0.9),  # a call that had been failing
    "advanced": (Why.LEARNED, -0.7),  # a failure that got further than the last
    "little_news": (Why.LEARNED, -0.1),  # under two fifths of a long result
    "new_failure": (Why.LEARNED, 0.0),
    "new_failure_of_like_call": (Why.LEARNED, 0.4),  # straight after a similar call failed
    "new_emptiness": (Why.LEARNED, -0.1),
    "new_change": (Why.CHANGED, -0.6),
    # A call made before, with the same answer.
    "same_refusal": (Why.REPEATED, 1.3),
    "same_answer": (Why.REPEATED, 1.0),
    "finished_again": (Why.REPEATED, 1.0),  # the task is declared done again
    "reread": (Why.REPEATED, 0.4),  # a long answer, for the second time
    "fails_otherwise": (Why.REPEATED, 1.2),  # it fails at once again, in other words
    "answer_recurs": (Why.REPEATED, 0.6),  # an answer that it gave before the last
    "handed_back": (Why.REPEATED, 1.7),  # a hand-off, with nothing done since the last
    "hasty_poll": (Why.REPEATED, 0.3),
    "waited": (Why.WAITED, 0.0),
    "check_after_change": (Why.RECHECK, 0.0),
    "refusal_after_news": (Why.RECHECK, 0.7),
    "answer_after_news": (Why.RECHECK, 0.4),
    "retraced": (Why.RECHECK, 1.1),  # one of a run of old calls
    "change_redone": (Why.RECHECK, 0.6),  # an edit made before
    # A new call, with an answer seen before.
    "listed_subject": (Why.NEW_SUBJECT, -0.6),
    "another_item": (Why.NEW_SUBJECT, -0.3),  # one that nobody is known to have supplied, and an ordinary answer
    "acknowledged": (Why.CHANGED, -0.5),
    "change_reworked": (Why.CHANGED, 0.55),  # a near copy of the last edit
    "handed_on": (Why.NEW_SUBJECT, -0.6),
    "change_answered_alike": (Why.CHANGED, 0.1),  # a new edit, and the same wordy reply
    "other_number": (Why.WALL, 0.8),  # a refusal for a number or a cursor that nobody supplied
    "trifle": (Why.CHANGED, 0.5),  # a word or two, with no output
    "note_again": (Why.RETOLD, 0.7),  # a note after a note, with few new words
    "window_shifted": (Why.RETOLD, 0.5),  # old text at other line numbers
    "wall": (Why.WALL, 1.4),  # a failure
    "wall_respelled": (Why.WALL, 1.5),  # exactly that failure, for much the same call
    "blind_failure": (Why.WALL, 1.0),  # its arguments were not recorded
    "blind_failure_of_working_tool": (Why.WALL, 0.6),
    "wall_after_wait": (Why.WALL, 0.45),
    "counting_on": (Why.WALL, 1.3),  # a refusal, for the next number
    "emptiness": (Why.WALL, 1.1),
    "other_question": (Why.WALL, 0.12),  # an answer that says little, about another thing
    "retold": (Why.RETOLD, 0.9),  # old content
    # Neither for nor against.
    "aside": (Why.ASIDE, 0.0),
    "unknown": (Why.UNKNOWN, -0.6),
}
