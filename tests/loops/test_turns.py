from tests.loops.healthy import agents as healthy
from tests.loops.story import Played, Story
from tests.loops.stuck import agents as stuck
from tripcoil.detectors.step import Kind


def turns(story):
    return sum(seen.new_turn for seen in Played(story.steps).seen)


def two_turns():
    story = Story()
    for question in ("Where is my order?", "And the invoice?"):
        story.user(question)
        story.call("look", {"for": question}, story.text())
        story.call("look", {"again": question}, story.text())
        story.say("Here it is.")
    return story


def test_turns_are_found_however_traces_are_cut():
    story = two_turns()
    assert turns(story) == 2
    for step in story.steps:
        step.trace_id, step.agent = "one", ""
    assert turns(story) == 2
    for step in story.steps:
        step.trace_id = step.span_id
    assert turns(story) == 2


def test_with_content_off_a_new_trace_after_an_answer_is_a_turn():
    story = two_turns()
    for step in story.steps:
        step.prompt = step.said = None
    assert turns(story) == 2


def test_a_user_step_and_the_call_that_answers_it_are_one_turn():
    story = Story()
    story.user("Hello")
    story.add(Kind.USER, "", 0, prompt=story.prompt)
    story.call("look", {}, "a view")
    played = Played(story.steps)
    assert [seen.new_turn for seen in played.seen] == [True, False, False]
    assert played.seen[-1].fan_out == 1


def test_reported_calls_belong_to_the_agent_whose_spans_they_come_between():
    story = Story()
    for _ in range(3):
        story.call("fetch", {}, "broken", failed=True)
    story.steps[3].trace_id = story.steps[3].agent = story.steps[3].agent_name = ""
    played = Played(story.steps)
    assert (turns(story), played.seen[-1].fan_out, played.actions) == (1, 1, ["block"])


def test_a_brief_is_no_turn_and_depth_is_known_before_any_parent_ends():
    story = Story()
    stuck.brief_passed_down_while_every_parent_waits(story)
    assert turns(story) == 1
    assert [seen.depth for seen in Played(story.steps[:5]).seen] == [0, 1, 2, 3, 4]


def test_siblings_add_to_the_fan_out_and_not_to_the_depth():
    for write, depth, fan_out in [
        (healthy.two_levels_with_narrower_briefs, 2, 26),
        (healthy.workers_one_after_another, 1, 13),
        (healthy.agents_started_by_code_a_few_at_a_time, 0, 30),
        (healthy.supervisor_routes_to_a_worker_that_gets_on, 0, 2),
    ]:
        story = Story()
        write(story)
        seen = Played(story.steps).seen
        assert (max(each.depth for each in seen), seen[-1].fan_out) == (depth, fan_out)


def test_only_the_stuck_sibling_is_halted():
    story = Story()
    stuck.one_stuck_among_productive_siblings(story)
    assert {command.agent for command in Played(story.steps).halts} == {"mapper"}


def test_an_application_may_say_where_its_turns_begin():
    story = Story()
    for began in range(1, 10):
        for tool in ("look", "check"):
            story.tool(tool, {"id": 7}, "the same as ever", turn=began)
    assert turns(story) == 9
    assert not Played(story.steps).commands


def test_a_stated_turn_that_a_user_step_has_begun_is_not_begun_twice():
    story = Story()
    story.add(Kind.USER, "main", 0.0)
    for tool in ("look", "check"):
        story.tool(tool, {"id": 7}, "fine", turn=5.0)
    assert turns(story) == 1


def test_a_stop_outlasts_the_turns_that_a_machine_begins_and_not_one_that_a_person_does():
    story = Story()
    for _ in range(3):
        story.user("The check has not passed. Go on.", after=0.2)
        for _ in range(8):
            story.call("deploy", {"to": "prod"}, "403 forbidden", failed=True)
        story.say("I could not deploy.")
    stops = [each for each in Played(story.steps).commands if each.action.value == "stop"]
    assert [each.scope.value for each in stops] == ["turn", "session"]
    story.user("I have given you access now, so please deploy to staging instead.", after=90)
    story.call("deploy", {"to": "staging"}, "deployed")
    assert stops[-1].id in [each.releases for each in Played(story.steps).commands]
