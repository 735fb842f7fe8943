import re
import subprocess
import sys

import pytest

from tests.support.parts import ROOT
from tripcoil.detectors.policy.file import parse_policy

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readmes_agent_prints_what_its_comment_says():
    (program,) = blocks("README.md", "python")
    alone = program.replace('Guard("http://127.0.0.1:4319")', "Guard()")
    printed = subprocess.run([sys.executable, "-c", alone], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == re.search(r"print\(.*# (.*)", program)[1]


@pytest.mark.parametrize("page", ["README.md", "docs/policy.md", "docs/detection.md"])
def test_policies_are_valid(page):
    assert [parse_policy(text) for text in blocks(page, "yaml")]
