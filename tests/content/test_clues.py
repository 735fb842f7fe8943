import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tripcoil.detectors.content import tone
from tripcoil.detectors.content.clues import finder_of

ALPHABET = "ekt.( é"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(ALPHABET, min_size=1, max_size=3), min_size=1, max_size=5), st.text(ALPHABET))
def test_a_finder_agrees_with_a_plain_search(clues, text):
    assert bool(finder_of(*clues)(text.encode())) == any(clue in text for clue in clues)


@pytest.mark.parametrize(
    ("phrases", "finder"),
    [(tone._NOT_YET, tone._may_say_not_yet), (tone._REFUSAL, tone._may_refuse)],
    ids=["not yet", "refusal"],
)
@settings(max_examples=150, derandomize=True, deadline=None)
@given(data=st.data())
def test_every_phrase_has_a_clue(phrases, finder, data):
    assert finder(data.draw(st.from_regex(phrases, fullmatch=True)))
