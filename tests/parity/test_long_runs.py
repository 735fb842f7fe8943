"""Under the default policy, long healthy work finishes through every driver, and a runaway ends."""

import pytest

from tests.parity.drivers import HALTS, CheckDriver, GuardDriver, OtlpDriver, ReplayDriver
from tests.parity.script import Script
from tests.support.servers import serving

pytestmark = pytest.mark.slow
POLICY = "{loops: {embeddings: null}, workflows: {a_loop_with_detection_off: {loops: {enabled: false}}}}"


def five_thousand_rows(s):
    s.user("Bring every row up to date.")
    for row in range(5000):
        s.tool("update_row", {"id": row}, {"id": row, "name": s.word()})


def six_hundred_sub_agents(s):
    s.user("Summarise each report.")
    for number in range(600):
        s.say("", asked=("task",))
        s.read(agent=f"helper#{number}")
        s.end(f"helper#{number}")
        s.tool("task", {"brief": s.text(1)}, s.text(1))


def a_loop_with_detection_off(s):
    s.user("Wait for it.")
    for _ in range(2001):
        s.tool("status", {}, "the same")


a_loop_with_detection_off.policy = {}
HALTED = {five_thousand_rows: [], six_hundred_sub_agents: [], a_loop_with_detection_off: [(2000, "cap.steps", "stop")]}


@pytest.fixture(scope="module", params=["guard", "check", "server", "replay"])
def driver(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    (policy := folder / "policy.yaml").write_text(POLICY)
    if request.param == "guard":
        yield GuardDriver(policy)
    elif request.param == "replay":
        yield ReplayDriver(policy, map(Script, HALTED))
    else:
        with serving(folder, policy=POLICY) as server:
            yield (CheckDriver if request.param == "check" else OtlpDriver)(server)


@pytest.mark.parametrize("story", HALTED)
def test_only_the_runaway_is_halted(driver, story):
    assert [each for each in driver.play(Script(story)).commands if each[2] in HALTS] == HALTED[story]
