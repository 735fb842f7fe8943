import pytest

from tests.frameworks.environments import python_environment
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.support.parts import ROOT


@pytest.mark.slow
def test_the_plain_loop_is_refused_and_ends_with_its_best_answer():
    with ScriptedModel(lambda request: call("fetch_invoice", id="INV-7") if request.tools else "It is down.") as model:
        done = python_environment().run(ROOT / "examples/guard/openai_loop.py", env=model.env)
    assert done.stdout.startswith("Stopped: fetch_invoice(id=INV-7)")
    assert done.stdout.endswith("It is down.\n")
    assert sum("(503)" in result for result in model.requests[-1].results) == 3
