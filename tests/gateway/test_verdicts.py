"""What an agent and its model each see of a nudge, a block, a pause and a stop, on every API."""

import itertools
import json
import socket
import threading

import pytest

from tests.frameworks.scripted_model import ScriptedModel, call
from tests.gateway.clients import APIS, EVERY_FORM, Agent, Refused
from tests.gateway.parts import gateway, write_policy
from tests.support.parts import eventually
from tripcoil import NotCommitted
from tripcoil.detectors.command import MARKER

every_form = pytest.mark.parametrize(("api", "stream"), EVERY_FORM)
NAMED = {"x-tripcoil-session": "ticket-42"}
POLICY = """
workflows:
  "*":
    tools:
      send: {risk: R3}
      refund: {risk: R4, approval: required}
  narrow:
    allowed_tools: [fetch]
  capped:
    budgets: {model_calls: 2}
  thrifty:
    budgets: {model_calls: {soft: 1, hard: 9}}
    degrade: {model: gpt-4.1-nano, drop_tools: [send]}
  watched:
    mode: shadow
"""


def fail(id):
    raise ConnectionError(f"the ledger has no page for invoice {id}")


TOOLS = {"fetch": lambda id: f"invoice {id}", "fail": fail, "send": lambda to: "sent", "refund": lambda order: "paid"}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("policy"), POLICY)


def transcripts(model):
    return [
        next(each.body[key] for key in ("messages", "input", "contents") if key in each.body) for each in model.requests
    ]


def each_extends_the_last(model):
    """So the provider's prompt cache holds."""
    sent = transcripts(model)
    return all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))


@every_form
def test_a_loop_is_nudged_blocked_and_stopped_and_a_caller_that_insists_gets_an_error(api, stream):
    with ScriptedModel(lambda _: call("fetch", id="INV-7")) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, api, stream, tools=TOOLS)
        assert agent.run("Find the invoice.").startswith(f"{MARKER} Stopped (")
        assert [*dict.fromkeys(command.action for command in proxy.commands)] == ["nudge", "block", "stop"]
        assert len(agent.ran) == len(proxy.tools()) < len(model.calls)
        assert each_extends_the_last(model)
        assert json.dumps(agent.items).count(MARKER) == 1 < model.requests[-1].text.count(MARKER)

        asked, _ = len(model.requests), agent.items.pop()
        with pytest.raises(Refused) as refused:
            agent.ask()
        assert refused.value.status == (402 if api == "messages" else 400)
        assert refused.value.headers["x-should-retry"] == "false"
        assert (len(model.requests), len(proxy.sessions())) == (asked, 1)


@every_form
def test_a_person_can_go_on_after_a_stop(api, stream):
    def script(request):
        return "Found." if "archive" in request.text else call("fail", id="INV-7")

    with ScriptedModel(script) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, api, stream, tools=TOOLS)
        agent.run("Find the invoice.")
        assert agent.run("Try the archive.") == "Found."
        assert each_extends_the_last(model)
        assert len(proxy.sessions()) == 1


def test_a_framework_that_demands_a_tool_call_does_not_lift_the_stop():
    with ScriptedModel(lambda _: call("fail", id="INV-7")) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, tools=TOOLS, fields={"tool_choice": "required"})
        agent.run("Find the invoice.")
        with pytest.raises(Refused):
            agent.run("Plain text responses are not permitted. Call a tool.")
        assert agent.hear("Try once more.").ask().calls


@every_form
def test_the_run_goes_on_after_a_block(policy, api, stream):
    script = [call("send", to="ann"), call("fetch", id=1), "Done."]
    with ScriptedModel(script) as model, gateway(model, policy, workflow="narrow") as proxy:
        agent = Agent(proxy.url, api, stream, tools=TOOLS)
        assert agent.run("Go.") == "Done."
    assert agent.ran == [("fetch", {"id": 1})]
    assert [MARKER in result for result in model.requests[-1].results] == [True, False]
    assert each_extends_the_last(model)


@every_form
@pytest.mark.parametrize("refused", range(3))
def test_of_parallel_calls_only_the_refused_one_is_kept_back(policy, api, stream, refused):
    calls = [call("fetch", id=1), call("fetch", id=2)]
    calls.insert(refused, call("send", to="ann"))
    with (
        ScriptedModel([calls, call("fetch", id=3), "Done."]) as model,
        gateway(model, policy, workflow="narrow") as proxy,
    ):
        agent = Agent(proxy.url, api, stream, tools=TOOLS)
        assert agent.run("Go.") == "Done."
    assert agent.ran == [("fetch", {"id": id}) for id in (1, 2, 3)]
    assert [MARKER in result for result in model.requests[1].results].count(True) == 1
    assert each_extends_the_last(model)


def test_a_model_that_only_asks_for_what_is_blocked_is_asked_a_bounded_number_of_times(tmp_path):
    policy = write_policy(tmp_path, "loops: {enabled: false}\nworkflows: {'*': {allowed_tools: [fetch]}}")
    with ScriptedModel(lambda _: call("send", to="ann")) as model, gateway(model, policy) as proxy:
        assert Agent(proxy.url, tools=TOOLS).run("Go.").startswith(f"{MARKER} Blocked (budget.allowed_tools)")
    assert len(model.requests) == 8


@every_form
def test_a_call_that_needs_approval_ends_the_answer_and_runs_once_approved(policy, api, stream):
    with ScriptedModel([call("refund", order="A-1")] * 2 + ["Done."]) as model, gateway(model, policy) as proxy:
        agent = Agent(proxy.url, api, stream, tools=TOOLS)
        said = agent.run("Refund A-1.")
        (pause,) = proxy.commands
        assert (pause.approval in said, agent.ran) == (True, [])
        proxy.guard.override("approve", approval=pause.approval)
        assert agent.run("It is approved.") == "Done."
    assert agent.ran == [("refund", {"order": "A-1"})]


def test_with_a_wait_the_call_is_given_once_it_is_approved(policy):
    with ScriptedModel([call("refund", order="A-1"), "Done."]) as model, gateway(model, policy, wait=600) as proxy:
        agent = Agent(proxy.url, stream=True, tools=TOOLS)
        (thread := threading.Thread(target=agent.run, args=("Refund A-1.",))).start()
        eventually(lambda: proxy.commands)
        assert not agent.ran
        proxy.guard.override("approve", approval=proxy.commands[0].approval)
        thread.join()
    assert (agent.ran, len(model.requests)) == ([("refund", {"order": "A-1"})], 2)


@pytest.mark.parametrize("api", APIS)
def test_a_write_is_given_once(policy, api):
    send = call("send", to="ann")
    with ScriptedModel([[send, send], send, "Done.", send, "Done."]) as model, gateway(model, policy) as proxy:
        agent = Agent(proxy.url, api, stream=True, tools=TOOLS)
        assert [agent.run("Write to Ann."), agent.run("Thanks.")] == ["Done.", "Done."]
    assert agent.ran == [("send", {"to": "ann"})]
    *_, retry, later = model.requests[-1].results
    assert "Its result was: sent" in retry
    assert "already committed" in later


@pytest.mark.parametrize(("error", "runs"), [(TimeoutError("no answer"), 1), (NotCommitted("no such address"), 2)])
def test_a_write_that_failed_is_repeated_only_if_it_surely_did_not_happen(policy, error, runs):
    def send(to):
        raise error

    with ScriptedModel([call("send", to="ann")] * 2 + ["Done."]) as model, gateway(model, policy) as proxy:
        agent = Agent(proxy.url, tools={"send": send})
        agent.run("Write to Ann.")
    assert len(agent.ran) == runs


def test_a_write_whose_result_never_came_is_not_given_again(policy):
    with ScriptedModel([call("send", to="ann")] * 2 + ["Done."]) as model, gateway(model, policy) as proxy:
        agent = Agent(proxy.url, headers=NAMED, tools=TOOLS).hear("Write to Ann.")
        assert [len(agent.ask().calls) for _ in range(2)] == [1, 0]


@every_form
def test_a_cap_is_checked_before_the_request_is_sent(policy, api, stream):
    with (
        ScriptedModel(lambda request: call("fetch", id=len(request.results))) as model,
        gateway(model, policy) as proxy,
    ):
        agent = Agent(proxy.url, api, stream, {"x-tripcoil-workflow": "capped"}, TOOLS)
        assert agent.run("Go.").startswith(f"{MARKER} Stopped (budget.model_calls)")
    assert len(model.requests) == 2
    assert [(step.input_tokens, step.cached_tokens, step.output_tokens) for step in proxy.models()] == [
        (each.usage.input, each.usage.cached, each.usage.output) for each in model.requests
    ]
    assert all(step.cost_usd and not step.estimated_calls for step in proxy.models())


@pytest.mark.parametrize("api", APIS)
def test_a_degrade_changes_the_model_and_the_tools(policy, api):
    script = [call("fetch", id=1), call("fetch", id=2), "Done."]
    with ScriptedModel(script) as model, gateway(model, policy, workflow="thrifty") as proxy:
        Agent(proxy.url, api, tools=TOOLS).run("Go.")
    assert (model.requests[-1].model, model.requests[-1].tools) == ("gpt-4.1-nano", ["fetch", "fail", "refund"])


def test_a_kill_holds_whoever_speaks_next():
    with ScriptedModel(["Hello."]) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, headers=NAMED)
        agent.run("Hi.")
        proxy.guard.override("kill", session="ticket-42")
        assert agent.run("Go on.").startswith(f"{MARKER} Stopped (override.kill)")
        with pytest.raises(Refused):
            agent.run("Please.")
        with pytest.raises(Refused):
            Agent(proxy.url, headers=NAMED).run("Let us start afresh.")


def test_a_retry_gets_the_nudge_again():
    with ScriptedModel(lambda _: call("fetch", id="INV-7")) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, tools=TOOLS).hear("Find the invoice.")
        while MARKER not in "".join(request.text for request in model.requests):
            agent.take(agent.ask())
        del agent.items[-2:]
        agent.ask()
    assert transcripts(model)[-1][: len(agent.items) + 1] == transcripts(model)[len(agent.ran) - 1]


def test_shadow_mode_changes_nothing(policy):
    with (
        ScriptedModel([call("fail", id=1)] * 9 + ["Done."]) as model,
        gateway(model, policy, workflow="watched") as proxy,
    ):
        agent = Agent(proxy.url, stream=True, tools=TOOLS)
        assert agent.run("Go.") == "Done."
    assert transcripts(model)[-1] == agent.items[:-1]
    assert proxy.commands and all(command.shadow for command in proxy.commands)


def test_a_request_that_would_itself_pass_a_cap_is_not_sent(tmp_path):
    policy = write_policy(tmp_path, "workflows: {'*': {budgets: {tokens: 20000}}}")
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}]
    with ScriptedModel(lambda _: call("fetch", id=1)) as model, gateway(model, policy) as proxy:
        agent = Agent(proxy.url, tools={"fetch": lambda id: "A long page. " * 10_000})
        assert agent.run("Go.").startswith(f"{MARKER} Stopped (budget.tokens)")
        assert Agent(proxy.url).run("A long task. " * 10_000).startswith(f"{MARKER} Stopped (budget.tokens)")
        assert len(model.requests) == 1
        Agent(proxy.url).hear(image).ask()
        assert len(model.requests) == 2


TEXT_PROTOCOLS = [
    ('Action: status\nAction Input: {"job": 7}', "Observation: {}", "status"),
    (
        '<tool_call>{"name": "status", "arguments": {"job": 7}}</tool_call>',
        "<tool_response>{}</tool_response>",
        "status",
    ),
    ("<code>\nprint(status(job=7))\n</code>", "Call id: call_{at}\nObservation:\n{}", "code"),
]


@pytest.mark.parametrize("is_stuck", [False, True])
@pytest.mark.parametrize(("asks", "answer", "tool"), TEXT_PROTOCOLS)
def test_an_agent_that_calls_its_tools_in_text_is_judged_by_their_results(asks, answer, tool, is_stuck):
    with ScriptedModel(lambda _: f"Thought: I need to check on the export.\n{asks}") as model, gateway(model) as proxy:
        agent = Agent(proxy.url)
        said = agent.run("Wait for the export.")
        for at in range(15):
            if MARKER not in said:
                result = "Error: there is no job 7" if is_stuck else f"running, {6 * at} percent done"
                said = agent.run(answer.format(result, at=at))
    assert (MARKER in said, bool(proxy.commands)) == (is_stuck, is_stuck)
    assert ({step.name for step in proxy.tools()}, len(proxy.sessions())) == ({tool}, 1)


def test_a_result_that_is_joined_to_the_last_message_answers_the_call():
    """As smolagents sends an error."""
    with ScriptedModel(lambda _: call("fail", id="INV-7")) as model, gateway(model) as proxy:
        agent, stranger = Agent(proxy.url, tools=TOOLS).hear("Find it."), Agent(proxy.url, tools=TOOLS)
        assert agent.ask().calls and stranger.hear("Find it. Then pay it.").ask().calls
        for _ in range(20):
            agent.items[0]["content"] += "\nError:\nthe ledger has no page for it"
            if not (reply := agent.ask()).calls:
                break
    assert (reply.text.startswith(f"{MARKER} Stopped"), len(proxy.sessions())) == (True, 2)


@pytest.mark.parametrize(
    "output",
    [
        "Chunk ID: {:x}\nWall time: 0.0 seconds\nProcess exited with code 2\nOutput:\nmake: no rule",
        "Output: make: no rule\nExit Code: 2\nProcess Group PGID: {}",
    ],
    ids=["Codex", "Gemini CLI"],
)
def test_the_fresh_ids_around_a_commands_output_hide_no_loop(output):
    ids = itertools.count(0xABCDEF, 0x1357)
    with ScriptedModel(lambda _: call("shell", cmd="make")) as model, gateway(model) as proxy:
        assert "Stopped" in Agent(proxy.url, tools={"shell": lambda cmd: output.format(next(ids))}).run("Build.")
    assert [step.failed for step in proxy.tools()] == [True] * 3


def test_words_that_a_framework_puts_after_every_result_do_not_lift_a_stop():
    with ScriptedModel(lambda _: call("fail", id="INV-7")) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, tools=TOOLS).hear("Find the invoice.")
        while agent.step().calls:
            agent.hear("Respond with the output fields.")
        del agent.items[-2:]
        with pytest.raises(Refused):
            agent.run("Respond with a JSON object.")


def test_with_the_server_down_work_goes_on_and_a_loop_is_still_stopped():
    with socket.socket() as unused, ScriptedModel(lambda _: call("fetch", id="INV-7")) as model:
        unused.bind(("127.0.0.1", 0))
        with gateway(model, server=f"http://127.0.0.1:{unused.getsockname()[1]}") as proxy:
            agent = Agent(proxy.url, tools=TOOLS)
            assert agent.run("Find the invoice.").startswith(f"{MARKER} Stopped (") and len(agent.ran) > 3
