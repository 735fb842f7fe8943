"""Opens a policy of version 0.2.0, whose `loops.weights` weighed kinds of call that no longer exist."""

# What each kind added to the drift by default.
_ADDED = {
    **dict.fromkeys(("same_refusal", "counting_on"), 1.3),
    **dict.fromkeys(("same_answer", "finished_again", "blind_failure"), 1.0),
    **dict.fromkeys(("retraced", "emptiness"), 1.1),
    **dict.fromkeys(("new_failure_of_like_call", "reread", "answer_after_news"), 0.4),
    **dict.fromkeys(("answer_recurs", "change_redone", "blind_failure_of_working_tool"), 0.6),
    **dict.fromkeys(("refusal_after_news", "note_again"), 0.7),
    **dict.fromkeys(("trifle", "window_shifted"), 0.5),
    "fails_otherwise": 1.2,
    "handed_back": 1.7,
    "hasty_poll": 0.3,
    "change_reworked": 0.55,
    "other_number": 0.8,
    "change_answered_alike": 0.1,
    "wall": 1.4,
    "wall_respelled": 1.5,
    "wall_after_wait": 0.45,
    "other_question": 0.12,
    "retold": 0.9,
}
_ADDED_NOTHING = (
    "news recovered advanced little_news new_failure new_emptiness new_change waited check_after_change "
    "listed_subject another_item acknowledged handed_on aside unknown"
)
OLD_NAMES = frozenset((*_ADDED, *_ADDED_NOTHING.split()))
_MOST = 3.0


def laxness(weights: dict[str, float]) -> float:
    """How many times later than by default these weights halted, on the whole. A migration is never stricter."""
    added = sum(max(weights.get(name, default), 0) for name, default in _ADDED.items())
    return min(max(sum(_ADDED.values()) / (added or 1), 1.0), _MOST)
