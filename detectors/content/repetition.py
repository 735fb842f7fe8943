"""Tells whether a message has decayed into repeating a word, a sentence or a few shuffled sentences."""

from collections import Counter

from tripcoil.detectors.content.words import split

SHORTEST = 4000  # characters; a shorter message is never judged
_TAIL = 3000  # characters that are read
_DISTINCT = 0.25  # the share of a tail's word triples, below which it repeats itself
_IN_ROWS = 0.8  # the share of lines that makes a table
_LONGEST_GRID = 32_000  # characters of signs or figures, such as a map that was asked for


def is_repetitive(text: str) -> bool:
    """Whether the end of a text, which may still be streaming, says nothing that it has not said just before.

    Code blocks and rows of figures are often uniform on purpose, so they may go on for much longer.
    """
    if len(text) < SHORTEST:
        return False
    tail = text[-_TAIL:]
    words = split(tail.encode(errors="replace"))
    if len(set(zip(words, words[1:], words[2:], strict=False))) > _DISTINCT * len(words):
        return False
    prose = 3 * sum(len(word) for word in words if len(word) > 1 and not word.isdigit()) > len(tail.split()) > 0
    fenced = text.count("```") % 2 or "```" in tail
    if prose and not fenced and not _is_a_grid(tail):
        return True
    return len(text) > _LONGEST_GRID and len(set(text[-_LONGEST_GRID:].split())) < len(set(tail.split())) + 8


def _is_a_grid(text: str) -> bool:
    """Whether most of its lines are rows, with one number of cells."""
    rows = [*filter(None, text.split("\n")[1:-1])]
    shapes = (Counter(row.count(sign) for row in rows).most_common(1) for sign in ",|\t;")
    return any(cells > 2 and count > _IN_ROWS * len(rows) for commonest in shapes for cells, count in commonest)
