"""Keeps a short prompt out of the store where a call, a result or a message repeats it."""

from zlib import crc32

from tripcoil.detectors.content.quotes import OMITTED, quote_arguments, quote_result
from tripcoil.detectors.content.words import pack, split
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.sketches import missing, size
from tripcoil.detectors.loops.state import BRIEF_SKETCH

_FEWEST_WORDS = 3
_REPEATED = 0.6  # the share of a prompt's words that makes an excerpt a copy of it


def withhold_echoes(scene: Scene) -> None:
    """Changes the step, which is stored after it is judged. A longer prompt does not fit in an excerpt."""
    prompt, tool, said = scene.agent.brief, scene.step.tool, scene.step.said
    if not 2 * _FEWEST_WORDS <= len(prompt) < BRIEF_SKETCH:
        return
    if tool and _repeats(tool.arguments_excerpt, prompt):
        tool.arguments_excerpt = quote_arguments(tool.arguments_excerpt, scene.is_typed) or OMITTED
    if tool and _repeats(tool.result_excerpt, prompt):
        tool.result_excerpt = quote_result(tool.result_excerpt)
    if said and _repeats(said.excerpt, prompt):
        said.excerpt = OMITTED


def _repeats(excerpt: str, prompt: bytes) -> bool:
    words, enough = split(excerpt.encode(errors="replace")), _REPEATED * size(prompt)
    return len(words) >= enough and size(prompt) - size(missing(prompt, pack([*map(crc32, words)]))) >= enough
