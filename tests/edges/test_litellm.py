"""The real LiteLLM proxy, with the documented settings, in front of a scripted model."""

import contextlib
import subprocess
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.edges.relay import Relay
from tests.frameworks import coding_agents
from tests.frameworks.environments import python_environment
from tests.frameworks.scripted_model import ScriptedModel
from tests.support.parts import ROOT, eventually, free_port
from tests.support.servers import request
from tests.support.traffic import Run, unique
from tripcoil.detectors.command import MARKER

pytestmark = pytest.mark.slow
KEY = "sk-proxy-key-for-tests-0123456789abcdef"
ASKED = {"role": "user", "content": "Find the invoices."}
RETRYING_CLIENT = """
import sys, openai
sent = []
http = openai.DefaultHttpxClient(event_hooks={"request": [sent.append]})
client = openai.OpenAI(base_url=sys.argv[1], api_key=sys.argv[2], max_retries=3, http_client=http)
try:
    messages, headers = [{"role": "user", "content": "Hello"}], {"x-litellm-session-id": sys.argv[3]}
    client.chat.completions.create(model="gpt-4o-mini", messages=messages, extra_headers=headers)
except openai.BadRequestError as error:
    print(len(sent), error.type, error.response.headers["x-tripcoil-action"])
"""


@pytest.fixture(scope="module")
def proxy(server, tmp_path_factory):
    environment, port, log = python_environment("litellm-proxy"), free_port(), tmp_path_factory.mktemp("proxy") / "log"
    url = f"http://127.0.0.1:{port}"
    command = [environment.bin / "litellm", "--config", ROOT / "examples/hooks/litellm.yaml"]
    with ScriptedModel(lambda request: "Fine.") as model, Relay(server.control) as relay, log.open("w") as output:
        env = model.env | {"TRIPCOIL_URL": relay.url, "LITELLM_MASTER_KEY": KEY}
        command += ["--host", "127.0.0.1", "--port", port]
        with environment.start_command(command, env=env, stdout=output, stderr=subprocess.STDOUT) as process:

            def ready():
                assert process.poll() is None, log.read_text()
                with contextlib.suppress(OSError):
                    return request(f"{url}/health/liveliness")[0] == 200

            eventually(ready, timeout=120)
            yield SimpleNamespace(url=url, model=model, relay=relay, environment=environment, log=log)


def bodies(call_id):
    """By path, a request that follows a tool call."""
    function = {"name": "fetch", "arguments": "{}"}
    chat = [
        {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": "x"},
    ]
    responses = [
        {"type": "function_call", "call_id": call_id, **function},
        {"type": "function_call_output", "call_id": call_id, "output": "x"},
    ]
    messages = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "fetch", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "x"}]},
    ]
    return {
        "/v1/chat/completions": {"model": "gpt-4o-mini", "messages": [ASKED, *chat]},
        "/v1/responses": {"model": "gpt-4o-mini", "input": [ASKED, *responses]},
        "/v1/messages": {"model": "claude-sonnet-4-5", "max_tokens": 99, "messages": [ASKED, *messages]},
    }


PATHS = list(bodies(""))


def ask(proxy, session, path=PATHS[0], call_id="call_1", **changes):
    """The status, the answer, and what reached the provider."""
    before = len(proxy.model.requests)
    status, answer = request(proxy.url + path, bodies(call_id)[path] | changes, KEY, {"x-litellm-session-id": session})
    return status, answer, proxy.model.requests[before:]


def repeat_until(server, run, action):
    """Returns the id of the call that drew it."""
    for _ in range(20):
        run.tool("fetch", {"id": 1}, result="the same", call_id=(call_id := unique("call")))
        server.export(run.take())
        if any(command["action"] == action for command in server.session(run.session)["commands"]):
            return call_id
    pytest.fail(f"no {action}")


@pytest.mark.parametrize("path", PATHS)
def test_a_loop_is_nudged_once_and_then_refused_before_it_is_paid_for(proxy, server, path):
    run = Run(**{"gen_ai.agent.name": "billing"})
    call_id = repeat_until(server, run, "nudge")
    assert [ask(proxy, run.session, path, call_id)[2][0].text.count(MARKER) for _ in range(2)] == [1, 0]
    call_id = repeat_until(server, run, "stop")
    for stream in (False, True):
        status, answer, paid = ask(proxy, run.session, path, call_id, stream=stream)
        assert (status, paid) == (402 if path == "/v1/messages" else 400, [])
        assert f"{MARKER} Refused by stop (repeat)" in answer["error"]["message"]
    assert ask(proxy, run.session, path, "call_of_a_sibling")[0] == 200


def test_the_person_can_speak_again_after_a_loop_but_not_after_a_kill(proxy, server):
    run = Run()
    call_id = repeat_until(server, run, "stop")
    again = [*bodies(call_id)[PATHS[0]]["messages"], {"role": "user", "content": "Try the archive instead."}]
    assert ask(proxy, run.session, call_id=call_id)[0] == 400
    assert ask(proxy, run.session, messages=again)[0] == 200
    assert ask(proxy, run.session, call_id=call_id)[0] == 200
    server.override("kill", session=run.session)
    assert ask(proxy, run.session, messages=again)[0] == 400


def test_a_client_recognises_a_kill_and_does_not_retry(proxy, server):
    server.override("kill", session=(session := unique()))
    done = proxy.environment.run("-c", RETRYING_CLIENT, proxy.url, KEY, session)
    assert done.stdout.split() == ["1", "tripcoil_stop", "stop"]


@pytest.mark.parametrize("header", ["x-claude-code-session-id", "baggage", "traceparent"])
def test_the_session_is_found_in_other_headers(proxy, server, header):
    server.override("kill", session=(session := uuid4().hex))
    value = {"baggage": f"session.id={session}", "traceparent": f"00-{session}-00f067aa0ba902b7-01"}.get(
        header, session
    )
    body = {"model": "gpt-4o-mini", "input": "Hello"}
    assert request(f"{proxy.url}/v1/responses", body, KEY)[0] == 200
    assert "override.kill" in request(f"{proxy.url}/v1/responses", body, KEY, {header: value})[1]["error"]["message"]


@pytest.mark.parametrize(("agent", "settings"), [(coding_agents.claude_code, {}), (coding_agents.codex, "")])
def test_a_coding_agent_asks_once_and_shows_why_it_was_refused(proxy, server, tmp_path, agent, settings):
    keys = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], KEY)
    provider = SimpleNamespace(url=f"{proxy.url}/v1", env={"ANTHROPIC_BASE_URL": proxy.url, **keys})
    before, stop = proxy.log.read_text().count('"POST '), server.override("stop_all")
    try:
        with pytest.raises(AssertionError, match=r"Refused by stop \(override.stop_all\)"):  # it exits with an error
            agent(provider, tmp_path, settings)
    finally:
        server.override("lift", command=stop["id"])
    assert proxy.log.read_text().count('"POST ') == before + 1


def test_a_call_that_would_pass_a_budget_is_refused(proxy, server):
    run = Run(workflow="capped")
    run.model(tokens=(600, 10), asks="fetch")
    server.export(run.take())
    assert "budget.tokens" in ask(proxy, run.session)[1]["error"]["message"]


def test_a_healthy_run_is_untouched(proxy, server):
    run = Run()
    for _ in range(40):
        run.tool("fetch")
        server.export(run.take())
        status, _, (paid,) = ask(proxy, run.session)
        assert (status, paid.body["messages"]) == (200, bodies("call_1")[PATHS[0]]["messages"])


def test_calls_pass_when_the_server_hangs_or_dies(proxy):
    """Last, since the proxy does not get its server back."""
    proxy.relay.frozen = True
    assert ask(proxy, unique())[0] == 200
    proxy.relay.cut()
    assert ask(proxy, unique())[0] == 200
