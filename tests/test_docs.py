import re
import shlex
import subprocess
import sys

import pytest

from tests.support.parts import ROOT, eventually
from tests.support.servers import OPERATOR_TOKEN, serving, tripcoil
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.file import parse_policy

PAGES = ["README.md", "CHANGELOG.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))]
ADDRESS = "http://127.0.0.1:4319"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def policies(page):
    """The pages also show YAML for other programs, which has none of a policy's top-level keys."""
    keys = "|".join(Policy.__struct_fields__)
    return [text for text in blocks(page, "yaml") if re.search(rf"^({keys}):", text, re.MULTILINE)]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    page = ROOT / page
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in readme] == []


@pytest.mark.parametrize("page", [page for page in PAGES if policies(page)])
def test_policies_are_valid(page):
    assert [parse_policy(text) for text in policies(page)]


@pytest.mark.parametrize("page", ["README.md", "docs/guard.md"])
def test_the_first_program_prints_what_its_comment_says(page):
    program = blocks(page, "python")[0]
    assert run(program.replace(f'"{ADDRESS}"', "")).strip() == re.search(r"print\(.*# (.*)", program)[1]


def test_the_programs_about_writes_print_what_is_shown():
    programs = [text for text in blocks("docs/writes.md", "python") if text.startswith("import")]
    assert programs
    assert [run(program) for program in programs] == blocks("docs/writes.md", "text")


@pytest.mark.slow
def test_the_tutorial_goes_as_it_says(tmp_path):
    page = "docs/tutorial.md"
    (program,), (last_words,) = blocks(page, "python"), blocks(page, "text")
    shown = dict(text.removeprefix("$ ").split("\n", 1) for text in blocks(page, "console"))
    _, _, fix, release = blocks(page, "sh")
    subprocess.run([sys.executable, ROOT / "examples/history/make.py"], cwd=tmp_path, check=True)
    for typed, output in list(shown.items())[:5]:
        done = tripcoil(*shlex.split(typed)[1:], cwd=tmp_path, env={"TZ": "UTC"}, check=True)
        assert [line for line in output.splitlines() if line != "..." and line not in done.stdout] == []

    def without_times(text):
        return re.sub(r"\d{4}-\S+ \S+Z", "", text).split()

    with serving(tmp_path / "server", policy=(tmp_path / "policy.yaml").read_text()) as server:
        env = {"TRIPCOIL_URL": server.control, "TRIPCOIL_OPERATOR_TOKEN": OPERATOR_TOKEN}
        eventually(lambda: shown["tripcoil serve --policy policy.yaml"].splitlines()[0] in server.log)
        command = [sys.executable, "-u", "-c", program.replace(ADDRESS, server.control)]
        with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:

            def press_enter():
                print(file=agent.stdin, flush=True)
                return agent.stdout.readline() + agent.stdout.readline()

            lines = shown["python agent.py"].splitlines(keepends=True)
            assert [agent.stdout.readline() for _ in lines] == lines
            listed = without_times(shown["tripcoil sessions"])
            eventually(lambda: without_times(tripcoil("sessions", env=env).stdout) == listed, timeout=30)

            subprocess.run(fix, shell=True, cwd=tmp_path, check=True)
            assert press_enter() == "".join(lines[-2:])
            tripcoil(*shlex.split(release)[1:], env=env, check=True)
            eventually(lambda: press_enter() == last_words)
        assert agent.returncode == 0
        eventually(lambda: "idle" in tripcoil("sessions", env=env).stdout, timeout=30)
        assert "the file is back" in tripcoil("audit", env=env).stdout
