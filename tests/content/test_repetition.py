import random

import pytest

from tripcoil.detectors.content.repetition import is_repetitive

PROMISES = ["I will fix the file now.", "Let me apply the change.", "Doing it right away.", "Here I go, one moment."]
dice = random.Random(0)
WORDS = ["".join(dice.choices("abcdefgh", k=5)) for _ in range(300)]

DECAYED = {
    "a word": "Next, the helper. " + "meadow\n\n" * 900,
    "a sentence": "I am sorry, I cannot go on. " * 200,
    "shuffled promises": " ".join(dice.choices(PROMISES, k=300)),
    "no spaces": "我现在就去修改这个文件。" * 500,
    "one sign for very long": "Well" + "!" * 40_000,
    "blank lines for very long": "Well" + "\n" * 40_000,
}
WANTED = {
    "prose": " ".join(dice.choices(WORDS, k=3000)),
    "a short refrain": "la " * 500,
    "a grid of figures": "\n".join([",".join("0" * 100)] * 100),
    "a grid of words": "\n".join([",".join(["wall"] * 40)] * 40),
    "a code block": "```\n" + "pass\n" * 2000,
    "a table": "\n".join(f"| /{word} | no | no | yes | not recorded |" for word in WORDS),
    "like statements": "\n".join(f"INSERT INTO seats (id, state) VALUES ({n}, 'free');" for n in range(400)),
    "a refrain that ended": "again " * 900 + " ".join(dice.choices(WORDS, k=600)),
}


@pytest.mark.parametrize("name", DECAYED)
def test_a_text_that_only_repeats_itself(name):
    assert is_repetitive(DECAYED[name])


@pytest.mark.parametrize("name", WANTED)
def test_a_text_that_is_uniform_on_purpose(name):
    assert not is_repetitive(WANTED[name])
