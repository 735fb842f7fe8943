"""A check with `obey` reserves what it allows, and a call is never counted both as reserved and as made."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.agent import Agent
from tests.support.parts import eventually
from tests.support.traffic import words

DEAR = {"input_tokens": 900}


@pytest.mark.parametrize(
    ("asked", "allowed", "refusal"),
    [({"tool": "fetch"}, 3, "stop"), ({"tool": "enrich"}, 2, "block"), ({"estimate": DEAR}, 2, "stop")],
    ids=["steps", "dollars", "tokens"],
)
def test_calls_in_flight_cannot_pass_a_limit_together(server, asked, allowed, refusal):
    agent = Agent(server, workflow="budgeted")
    with ThreadPoolExecutor(5) as threads:
        answers = threads.map(lambda n: agent.check(arguments={"n": n}, obey=True, **asked)["action"], range(5))
    assert sorted(answers) == ["allow"] * allowed + [refusal] * (5 - allowed)


def test_a_foreseen_stop_is_one_active_command_with_one_dead_letter(server):
    agent = Agent(server, workflow="budgeted")
    for _ in range(3):
        assert agent.check(estimate={"input_tokens": 5000}, obey=True)["action"] == "stop"
    stop = agent.answered("stop", "fetch", {})["command"]
    assert [each["id"] for each in agent.commands()] == [stop["id"]]

    def letters():
        listed = server.as_operator("/v1/dead-letters")["dead_letters"]
        return [each["command"]["id"] for each in listed if each["command"]["session"] == agent.session]

    assert eventually(letters) == [stop["id"]]
    server.override("lift", command=stop["id"])
    agent.answered("allow", "fetch", {})


def test_a_stop_before_the_first_step_holds_until_a_person_speaks(server):
    agent = Agent(server, workflow="budgeted")
    actions = [agent.check("fetch", {"n": n}, obey=True)["action"] for n in range(5)]
    assert actions == ["allow"] * 3 + ["stop"] * 2
    eventually(lambda: (server.session(agent.session) or {}).get("refused_calls") == 2)
    assert [each["action"] for each in agent.commands()] == ["stop"]
    server.as_agent("/v1/report", agent.about | {"prompt": words(8)})
    agent.answered("allow", "fetch", {})


@pytest.mark.parametrize("named", [True, False])
def test_work_that_just_fits_is_not_halted(server, named):
    agent = Agent(server, workflow="budgeted")
    for n in range(3):
        call = {"tool": "fetch", "arguments": {"n": n}, "call_id": f"c{n}" if named else None}
        for _ in range(1 + named):  # a check that is sent again
            assert agent.check(obey=True, **call)["action"] == "allow"
        server.as_agent("/v1/report", agent.about | call | {"result": words(8)})
    assert agent.check("fetch", {"n": 3}, obey=True)["action"] == "stop"


def test_a_new_turn_frees_calls_that_never_ran(server):
    agent = Agent(server, workflow="budgeted")
    for prompt in ("Find it.", "Look in the archive instead."):
        server.as_agent("/v1/report", agent.about | {"prompt": prompt})
        assert [agent.check("fetch", {"n": n}, obey=True)["action"] for n in range(3)] == ["allow"] * 3


def test_only_a_check_with_obey_reserves(server):
    agent = Agent(server, workflow="cached")
    assert agent.check("rates", {})["action"] == "allow"
    assert [agent.check("rates", {"n": n}, obey=True)["action"] for n in range(2)] == ["allow", "block"]
