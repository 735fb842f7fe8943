"""docs/frameworks.md shows only code that the set-up tests run."""

import re

import pytest

from tests.frameworks.matrix.limits import LIMITS
from tests.frameworks.matrix.setups import SETUPS
from tests.frameworks.matrix.table import with_current_table
from tests.frameworks.matrix.verdict import CHECKS
from tests.support.parts import ROOT

PAGE = (ROOT / "docs" / "frameworks.md").read_text()
EXAMPLES = ROOT / "examples" / "frameworks"
SNIPPETS = dict(re.findall(r"\(\.\./examples/frameworks/([\w.]+)\)\n\n```\w+\n(.*?)\n```", PAGE, re.DOTALL))
SCAFFOLDING = {"billing.py", "billing.mjs", "langgraph_agent.py", "openai_loop.py", "pydantic_ai_agent.py"}


def pieces(code):
    """Each import, and each other paragraph whole, so that a snippet cannot leave out a line of the set-up."""
    for paragraph in re.split(r"\n\n+", code.strip()):
        yield from paragraph.splitlines() if paragraph.startswith(("import ", "from ")) else [paragraph]


@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet_is_an_excerpt_of_its_example(name):
    assert set(pieces(SNIPPETS[name])) <= set(pieces((EXAMPLES / name).read_text()))


def test_every_example_is_on_the_page():
    assert set(SNIPPETS) == {path.name for path in EXAMPLES.glob("*.*")} - SCAFFOLDING


def test_every_snippet_names_its_example():
    assert len(re.findall(r"```(?!sh)\w+", PAGE)) == len(SNIPPETS)


def test_every_example_of_a_framework_is_in_the_matrix():
    named = {path.name for path in EXAMPLES.glob("*.*") if "ticket-42" in path.read_text()}
    assert named <= {setup.example for setup in SETUPS.values()}


def test_the_table_is_current():
    assert with_current_table(PAGE) == PAGE, "run: python -m tests.frameworks.matrix --only table"


def test_the_readme_counts_the_setups():
    assert f"{len(SETUPS)} stacks" in (ROOT / "README.md").read_text()


def test_each_limit_names_real_setups_cells_and_checks():
    for limit in LIMITS:
        assert set(limit.waived.split()) <= set(CHECKS)
        for setup in map(SETUPS.get, limit.setups.split()):
            assert any(limit in setup.limits_of(cell.ticket) for cell in setup.cells() + setup.cells(guarded=True))
