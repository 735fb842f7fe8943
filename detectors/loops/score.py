"""Scores a weighed call from 0 to 1, by how strongly it suggests a loop, and adds that up as the agent's drift."""

from math import exp, log1p
from operator import mul

from tripcoil.detectors.kinds import DONE, EMPTY, FAILURE, INPUT, LONG, NEGATIVE, WRITES
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.repeated_calls import AN_ACTION
from tripcoil.detectors.loops.state import (
    ASIDE,
    CHANGED,
    NEW_SUBJECT,
    RECHECK,
    REPEATED,
    WAITED,
    WALL,
    Mark,
    calls_since_progress,
)
from tripcoil.detectors.loops.subjects import GUESSED, LISTED, UNTOLD
from tripcoil.detectors.loops.weights import WEIGHTS, Features

_LEAST = 0.5  # that a stale call adds, however low its score
_GAIN = 2.9  # what a score of 1 adds
_LEAK = 0.7  # the share of the drift that a score of 0 takes away
_RATE = 0.15  # of the moving averages
_LONGEST_STREAK = 6  # of failures, past which one more tells nothing
_A_PLATEAU = 3  # equal readings in a row, of a figure that was moving
_SHIPPED = tuple(WEIGHTS.values())


def add_score(scene: Scene, mark: Mark) -> None:
    agent, own = scene.agent, scene.settings.weights
    scene.features = _features(scene, mark)
    bias, *weights = (WEIGHTS | own).values() if own else _SHIPPED
    scene.score = score = 1 / (1 + exp(-bias - sum(map(mul, weights, map(log1p, scene.features)))))
    if scene.batched or (mark.intent is INPUT and mark.why in (CHANGED, NEW_SUBJECT) and scene.is_a_key_press):
        return  # what a key did, only the next look tells
    scene.suspect = not _is_justified(scene, mark)
    before, agent.drift = agent.drift, agent.drift * (1 - _LEAK * (1 - score))
    if scene.suspect and (not mark.why.is_progress or (mark.why is CHANGED and scene.news.known)):
        agent.drift = max(agent.drift + _GAIN * score, (before + _LEAST) * mark.why.is_stale)
        scene.added = not _is_one_call_alone(scene.agent.trail, mark)


def _is_one_call_alone(trail: list[Mark], mark: Mark) -> bool:
    """Then `repeat` alone judges it, so that its settings hold."""
    return mark.why is REPEATED and trail[-1].subject == mark.subject and calls_since_progress(trail) < mark.attempts


def _features(scene: Scene, mark: Mark) -> Features:
    news, agent, content = scene.news, scene.agent, scene.content
    numbers = 3.0 if mark.moved else 1.5 if news.only_id else 1.0 if news.other_figures or news.fresh_id else 0.0
    failed = (
        1.0 if scene.step.failed else 0.75 if mark.tone is FAILURE else 0.5 * (mark.tone is EMPTY or mark.why is WALL)
    )
    words = 0 if news.known else 1 + news.words
    novelty = min(
        max(words / (20 if content.bulk is LONG else 6), news.pieces, numbers / 3, mark.supplied == LISTED), 1.0
    )
    if not scene.batched or novelty > 0.5:  # the rest of a batch was asked for before the first answer was seen
        agent.repeating += _RATE * (scene.overlap * (1 - novelty) - agent.repeating)
        agent.stalling += _RATE * ((not mark.why.is_progress) - agent.stalling)
    streak = 0
    for each in () if mark.moved else reversed(agent.trail):
        if each.answer == mark.answer and each.supplied < LISTED:
            streak += 1
        elif each.why is not ASIDE:
            break
    repeated = scene.overlap == 1 and mark.attempts > 1 and not mark.why.is_progress
    return Features(
        words,
        numbers,
        len(scene.fresh_terms) / (len(content.terms) or 1),
        agent.said_new,
        mark.supplied - GUESSED,
        scene.changed,
        mark.wrote or content.intent in WRITES or mark.tone is DONE,
        news.size,
        streak,
        failed * min(streak, _LONGEST_STREAK),
        repeated * mark.attempts * (1 - scene.changed),
        agent.repeating,
        agent.stalling,
    )


def _is_justified(scene: Scene, mark: Mark) -> bool:
    """These reasons outrank the score, since recorded runs hold too few batches, polls and games to teach them.

    What may rightly repeat for longer than other calls is left to the `repeat` rule.
    """
    trail = scene.agent.trail
    if mark.why in (NEW_SUBJECT, WAITED) or scene.news.only_id or (mark.why is CHANGED and mark.supplied >= UNTOLD):
        return True
    verifies = mark.why is RECHECK and mark.tone is not FAILURE and trail[-1].intent is not INPUT
    if verifies and (scene.changed >= AN_ACTION or trail[-1].why in (CHANGED, NEW_SUBJECT)):
        return True
    if mark.why is WALL and any(each.moved and each.answer == mark.answer for each in trail[-2:]):
        return True  # a setback
    checks_again = mark.why in (RECHECK, REPEATED) and mark.tone not in NEGATIVE and mark.attempts <= _A_PLATEAU
    if checks_again and any(each.moved and each.tone not in NEGATIVE for each in trail[1 - 2 * _A_PLATEAU :]):
        return True
    if mark.attempts < 2:
        return False
    if scene.is_polling or scene.others_progressed > scene.agent.progressed:
        return True
    straight_on = trail[-1].subject == mark.subject
    return (mark.doubtful and straight_on) or (scene.is_a_key_press and (straight_on or mark.intent is INPUT))
