"""Long jobs over many items, with answers that say little, are never halted, and one that breaks still is."""

import pytest

from tests.loops.story import Played, Story

COUNT = 200  # well past what is remembered of a listing
TERMS = Story(1).text()
ITEMS = {
    "small numbers": lambda s: list(range(COUNT)),
    "numbered": lambda s: [f"INV-{number}" for number in range(COUNT)],
    "random": lambda s: ["-".join(s.hex(digits) for digits in (8, 4, 4, 4, 12)) for _ in range(COUNT)],
    "names": lambda s: [f"{s.word()} {s.word()}" for _ in range(COUNT)],
    "paths": lambda s: [
        f"{s.pick('api', 'db/v2')}/{name}{s.pick('.py', '_test.py', '.md')}" for name in s.words(COUNT)
    ],
}
ANSWERS = {
    "a small number": lambda s, item: {"invoice": item, "total": s.random.randrange(4)},
    "constant": lambda s, item: "ok",
    "a state": lambda s, item: {"id": item, "status": s.pick("active", "pending", "closed", "failed")},
    "mostly nothing": lambda s, item: [] if s.random.random() < 0.9 else [s.random.randrange(999)],
    "some are missing": lambda s, item: OSError("404 not found") if s.random.random() < 0.2 else {"id": item},
    "mostly a silent exit": lambda s, item: OSError() if s.random.random() < 0.85 else s.text(1),
    "one long text": lambda s, item: TERMS,
    "one long text under its name": lambda s, item: f"{item}\n{TERMS}",
}
ROUTES = {
    "a tool": lambda item: ("fetch", {"id": item}),
    "a shell": lambda item: ("bash", {"command": f"app item show --json {item}"}),
}


def fetch_all(story, items, answer, call, route="a tool"):
    for item in items:
        result = answer(story, item)
        call(*ROUTES[route](item), str(result) if (failed := isinstance(result, Exception)) else result, failed=failed)


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("items", ITEMS)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seen_by", ["server", "guard"])
def test_a_long_batch_is_left_alone(seen_by, route, items, answer):
    story = Story()
    listing = ITEMS[items](story)
    if seen_by == "server":
        story.user("Go through all of them.")
        story.call("list_all", {}, listing)
    fetch_all(story, listing, ANSWERS[answer], story.call if seen_by == "server" else story.tool, route)
    assert [command.reason for command in Played(story.steps).halts] == []


@pytest.mark.parametrize("answer", ANSWERS)
def test_a_long_range_in_the_prompt_is_a_listing(answer):
    story = Story()
    story.user(f"Fetch invoices INV-0 to INV-{COUNT - 1}")
    fetch_all(story, ITEMS["numbered"](story), ANSWERS[answer], story.call)
    assert Played(story.steps).halts == []


def test_names_that_nobody_listed_are_guesses_when_all_get_one_long_text():
    story = Story()
    story.user("Find the terms of sale.")
    fetch_all(story, [f"{story.word()}/{story.word()}" for _ in range(12)], ANSWERS["one long text"], story.call)
    assert Played(story.steps).halts


@pytest.mark.parametrize("failure", ["404 not found", "401 token revoked", "503 Service Unavailable"])
def test_a_batch_that_only_fails_from_some_point_is_halted(failure):
    story = Story()
    for number in range(60):
        works = number < 40
        story.tool("fetch", {"id": number}, story.text(1) if works else failure, failed=not works)
    assert 42 <= int(Played(story.steps).halts[0].span_id) < 50
