import logging
import threading

import pytest

from tests.loops.story import Played, Story
from tests.support import parts
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.streams.encoders import LazyEncoder, load_encoder

REWORDINGS = ["how do I get my money back", "ways to get a refund", "getting my payment returned"]


def searches(queries, stale=True):
    story = Story()
    hits = story.text()
    for query in queries:
        story.call("search", {"query": query}, hits if stale else story.text())
    return story.steps


def test_a_model_is_loaded_only_when_cheap_signals_are_suspicious():
    loads = []
    encoder = LazyEncoder("counted", lambda: loads.append(1) or (lambda text: [1.0]), background=False)
    Played(searches(REWORDINGS, stale=False), encoder)
    assert loads == []
    Played(searches(REWORDINGS), encoder)
    assert loads == [1]


def test_nothing_waits_for_a_model_that_loads_in_the_background():
    go = threading.Event()
    encoder = LazyEncoder("slow", lambda: go.wait() and (lambda text: [1.0]), background=True)
    assert encoder.encode("text") is None
    go.set()
    assert parts.eventually(lambda: encoder.encode("text")) == [1.0]


def test_a_model_that_cannot_load_is_reported_once_and_detection_goes_on(tmp_path, caplog):
    (tmp_path / "onnx").mkdir()
    for file in ("onnx/model_quantized.onnx", "tokenizer.json"):
        (tmp_path / file).write_text("damaged")
    encoder = load_encoder(LoopSettings(embeddings=str(tmp_path)), background=False)
    with caplog.at_level(logging.WARNING):
        assert Played(searches(REWORDINGS * 3), encoder).halts
    assert encoder.problem
    assert caplog.text.count("Embeddings are off") == 1


def test_embeddings_can_be_turned_off():
    assert load_encoder(LoopSettings(embeddings=None), background=True) is None


@pytest.mark.slow
@pytest.mark.parametrize("model", ["default", "sentence-transformers/all-MiniLM-L6-v2"])
def test_a_real_model_sees_rewordings_that_share_no_words(model):
    if model != "default":
        pytest.importorskip("sentence_transformers", reason="needs the extra `sentence-transformers`")
    encoder = load_encoder(LoopSettings(embeddings=model), background=False)
    if encoder.encode("a first text") is None:
        parts.missing(f"needs the model hub: {encoder.problem}")
    assert Played(searches(REWORDINGS)).commands == []
    (nudge,) = Played(searches(REWORDINGS), encoder).commands
    assert nudge.rule == "near_duplicate"
    assert Played(searches(["opening hours", "is the cafe vegan", "where to park a bicycle"]), encoder).commands == []
    if model == "default":
        assert encoder.encode("请问退款的流程是什么") is None
