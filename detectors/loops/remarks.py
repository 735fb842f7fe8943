"""Weighs a model message that came with no action: does it add anything to the messages before it?"""

from itertools import takewhile

from tripcoil.detectors.content import TextContent
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.sketches import A_NEW_POINT, ALIKE, fills_a_form, members, missing, overlap, size
from tripcoil.detectors.loops.state import MEMORY, Agent, LoopState, Remark, remember

_KEPT = 12
_AFTER_A_REMINDER = 0.5  # what an idle answer to a reworded prompt counts for
_WORDS = 128  # bytes of a sketch
_A_SENTENCE, _A_PARAGRAPH = 24, 48  # distinct words
_NEW_IN_A_SENTENCE, _NEW_IN_A_PARAGRAPH = 0.45, 0.3  # shares of new words that make a new point
_NEW_WHEN_ALONE = 0.65  # in a sentence, when nobody answers and nothing is done
_SAME_ESSAY = 0.65  # long texts on one topic share most of their words, so they are compared in pairs
_CLOSER_THAN_CALLS = 0.15  # how much more alike in meaning than two calls two messages must be
_A_COUNT = 3
_FIXED_TEXT = 0.6  # the share of a letter that is the same for everyone
_A_MAILING = 3  # letters, after which the list is taken to go on past the part that is remembered
_SUSPECT_FROM = 3  # earlier remarks by one agent


def weigh_remark(scene: Scene, said: TextContent) -> Remark:
    state, number = scene.state, scene.agent.number
    words = said.words[:_WORDS]
    if not state.remarks:
        state.spoken = said.words + said.numbers
        state.remarks = [Remark(number, words, said.excerpt, True, False, said.ordinal, 0, said.gist)]
        return state.remarks[0]
    own = [each for each in state.remarks if each.agent == number]
    unsaid = missing(said.words + said.numbers, state.spoken)
    since = takewhile(lambda each: each.agent != number, reversed(state.remarks))
    answers_a_point = any(each.novel for each in since)
    letter = _is_the_next_letter(state, said, unsaid, own)
    novel = not own or letter or _states_new_figures(said, own) or not _adds_nothing(scene, words, said.excerpt, own)
    idle = not novel and not answers_a_point
    streak = max(
        0,
        (own[-1].streak if own else 0)
        + (-1 if not idle else _AFTER_A_REMINDER if state.reminded and state.unspoken else 1),
    )
    remark = Remark(number, words, said.excerpt, novel, idle, said.ordinal, streak, said.gist, letter)
    state.spoken = remember(state.spoken, unsaid, MEMORY // 2)
    state.remarks = [*state.remarks[1 - _KEPT :], remark]
    return remark


def note_narration(agent: Agent, said: TextContent | None) -> None:
    """Measures how new the words are that a model writes beside its calls."""
    words = said.words if said else b""
    fresh = missing(words, agent.said)
    agent.said, agent.said_new = remember(agent.said, fresh, MEMORY // 4), len(fresh) / len(words) if words else 0.3


def makes_a_point(scene: Scene, said: TextContent) -> bool:
    """For what an agent says as it hands the work on."""
    state = scene.state
    fresh = missing(said.words, state.offered + state.given)
    state.offered = remember(state.offered, fresh, MEMORY)
    return size(fresh) >= A_NEW_POINT


def _is_the_next_letter(state: LoopState, said: TextContent, unsaid: bytes, own: list[Remark]) -> bool:
    """One fixed text, which names somebody new whom a person or a result supplied, or goes on down that list."""
    if len(own) < 2:
        return False
    words = members(said.words[:_WORDS])
    if len(words & members(own[-1].words) & members(own[-2].words)) < _FIXED_TEXT * len(words):
        return False
    if any(each.gist == said.gist for each in own):  # at most a number is new, and any result may hold one
        return bool(unsaid) and not missing(unsaid, state.given)
    a_mailing = (state.offers_more or said.offers_more) and sum(each.letter for each in own) >= _A_MAILING
    if a_mailing or not state.prompts:
        return bool(unsaid) or said.offers_more  # the name may be among the words that were not kept
    unlisted = missing(unsaid, state.given + state.offered)
    return len(unlisted) < len(unsaid) and (not unlisted or size(said.words) >= _A_PARAGRAPH)


def _states_new_figures(said: TextContent, own: list[Remark]) -> bool:
    """As a bid or a table does. A count of attempts moves too little."""
    return (
        said.ordinal > 0
        and all(each.ordinal and abs(said.ordinal - each.ordinal) > _A_COUNT for each in own[-2:])
        and all(each.ordinal != said.ordinal for each in own)
    )


def _adds_nothing(scene: Scene, words: bytes, text: str, own: list[Remark]) -> bool:
    state, count = scene.state, size(words)
    if count >= _A_PARAGRAPH:
        return any(overlap(words, each.words) >= _SAME_ESSAY for each in own)
    # A critic uses the words of the draft, so what others wrote at length does not make a remark stale.
    heard = [each.words for each in state.remarks if each.agent == own[0].agent or size(each.words) < _A_PARAGRAPH]
    fresh = missing(words, b"".join(heard))
    if not fresh:
        return True
    alone = len(own) == len(state.remarks) >= _SUSPECT_FROM - 1
    needed = _NEW_IN_A_PARAGRAPH if count > _A_SENTENCE else _NEW_WHEN_ALONE if alone else _NEW_IN_A_SENTENCE
    if size(fresh) / count < needed:
        return True
    if len(own) < _SUSPECT_FROM or count > _A_SENTENCE or _fills_a_form(words, own):
        return False
    least = scene.settings.similarity + _CLOSER_THAN_CALLS
    return any(scene.likeness(text, each.text) >= least for each in own[-_SUSPECT_FROM:])


def _fills_a_form(words: bytes, own: list[Remark]) -> bool:
    """As one line about many things does."""
    return overlap(words, own[-1].words) >= ALIKE and fills_a_form([own[-2].words, own[-1].words, words])
