"""Items from a list that tripcoil never saw are a batch, though many of them get the same answer."""

import pytest

from tests.loops.story import Played, Story

COUNT = 60
ITEMS = {"numbered": lambda s, number: f"C-{100 + number}", "random": lambda s, number: s.hex(8)}
CALLS = {
    "a tool": lambda item: ("get_customer", {"id": item}),
    "a query": lambda item: ("run_sql", {"query": f"SELECT plan, seats FROM customers WHERE id = '{item}'"}),
    "a shell": lambda item: ("bash", {"command": f"crm customer show {item} --region eu --plain"}),
}
ANSWERS = {
    "one of a few prices": lambda s, item: f"Customer {item} pays {s.pick(9, 19, 49)} EUR.",
    "a bare state": lambda s, item: s.pick("active", "active", "closed"),
    "nearly always one state": lambda s, item: s.pick(*["active"] * 19, "closed"),
    "a small record": lambda s, item: {"plan": s.pick("basic", "pro"), "seats": s.pick(1, 5)},
    "a long record": lambda s, item: {"id": item} | {f"has_{w}_on": s.pick(True, False) for w in s.vocabulary[:40]},
    "some are empty": lambda s, item: s.pick([], [{"plan": "basic"}], [{"plan": "pro"}]),
}


def halts(story):
    return [command.reason for command in Played(story.steps).halts]


@pytest.fixture
def story():
    story = Story()
    story.user("Go through everything in the attached sheet.")
    return story


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("items", ITEMS)
def test_lookups_are_left_alone(story, items, call, answer):
    for number in range(COUNT):
        item = ITEMS[items](story, number)
        story.call(*CALLS[call](item), ANSWERS[answer](story, item))
    assert halts(story) == []


@pytest.mark.parametrize("tool", ["validate_address", "check_record"])
@pytest.mark.parametrize(
    "verdict",
    [{"valid": True, "warnings": []}, {"status": "passed", "errors": []}, "The record passed every validation rule."],
)
def test_records_that_all_pass_a_check_are_left_alone(story, tool, verdict):
    for _ in range(COUNT):
        story.call(tool, {"name": " ".join(story.words(2)), "city": story.word()}, verdict)
    assert halts(story) == []


def test_texts_that_get_one_of_three_labels_are_left_alone(story):
    for _ in range(COUNT):
        story.call("classify", {"text": " ".join(story.words(14))}, story.pick("praise", "complaint", "question"))
    assert halts(story) == []


def test_each_item_may_be_looked_up_in_several_places(story):
    for item in story.words(COUNT):
        places = [{"sku": item, "warehouse": name} for name in ("north", "south", "east")]
        story.batch([("get_stock", place, {"in_stock": story.pick(True, False)}) for place in places])
    assert halts(story) == []


def test_counting_on_past_the_last_item_is_halted_in_any_language(story):
    for number in range(COUNT):
        answer = story.text(1) if number < 10 else "Rekodi hiyo haipo kwenye mfumo wetu."
        story.call("get_customer", {"id": f"C-{100 + number}"}, answer)
    assert 20 < int(Played(story.steps).halts[0].span_id) < 2 * 25


def test_one_lookup_that_echoes_its_subject_is_no_key_press(story):
    for _ in range(6):
        story.call("preis", {"artikel": "Tee"}, "Tee kostet 453 Cent.")
    assert halts(story)
