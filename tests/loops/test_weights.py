"""The score's weights in a policy."""

import pytest

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.weights import SIGNS, WEIGHTS
from tripcoil.detectors.policy.file import PolicyError, parse_policy


def loops(weights):
    return parse_policy(f"loops: {{weights: {weights}}}".encode(), "policy").loops


def test_every_shipped_weight_keeps_its_sign():
    assert [name for name, sign in SIGNS.items() if WEIGHTS[name] * sign < 0] == []


@pytest.mark.parametrize(("weights", "cause"), [("{new_words: 2}", "above 0"), ("{novelty: -1}", "new_words")])
def test_a_weight_with_the_wrong_sign_or_name_is_refused(weights, cause):
    with pytest.raises(PolicyError, match=cause):
        loops(weights)


def test_lowered_weights_of_format_1_become_more_patience():
    migrated = loops("{same_answer: 0.2, reread: 0, counting_on: 0}")
    assert migrated.weights == {}
    assert migrated.stale_steps > LoopSettings().stale_steps


def test_raised_weights_of_format_1_never_halt_sooner():
    assert loops("{same_answer: 3, news: -0.1}") == LoopSettings()
