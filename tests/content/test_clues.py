from hypothesis import given, settings
from hypothesis import strategies as st

from tripcoil.detectors.content.clues import finder_of

ALPHABET = "ekt.( é"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(ALPHABET, min_size=1, max_size=3), min_size=1, max_size=5), st.text(ALPHABET))
def test_a_finder_agrees_with_a_plain_search(clues, text):
    assert bool(finder_of(*clues)(text.encode())) == any(clue in text for clue in clues)
