"""The real LiteLLM proxy, with the documented settings, in front of a scripted model."""

import contextlib
import subprocess
from types import SimpleNamespace
from uuid import uuid4

import pytest
import yaml

from tests.edges.relay import Relay
from tests.frameworks import coding_agents
from tests.frameworks.environments import python_environment
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.gateway.clients import Agent, Refused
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


def script(request):
    if "Loop" in request.text:
        return "Found." if "archive" in request.text else call("fetch", id=1)
    return call("fetch", id=len(request.results)) if "Count" in request.text and len(request.results) < 12 else "Fine."


@pytest.fixture(scope="module")
def proxy(server, tmp_path_factory):
    environment, port, log = python_environment("litellm-proxy"), free_port(), tmp_path_factory.mktemp("proxy") / "log"
    url = f"http://127.0.0.1:{port}"
    command = [environment.bin / "litellm", "--config", config := log.with_name("litellm.yaml")]
    with ScriptedModel(script) as model, Relay(server.control) as relay, log.open("w") as output:
        env = model.env | {"TRIPCOIL_URL": relay.url, "LITELLM_MASTER_KEY": KEY}
        env["GEMINI_API_BASE"] = env["GOOGLE_GEMINI_BASE_URL"]
        settings = yaml.safe_load((ROOT / "examples/hooks/litellm.yaml").read_text())
        gemini = {"model": "gemini/gemini-2.5-flash", "api_base": f"{env['GEMINI_API_BASE']}/v1beta"}
        settings["model_list"].append({"model_name": "gemini-2.5-flash", "litellm_params": gemini})
        config.write_text(yaml.safe_dump(settings))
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


def refusal(proxy, session, **changes):
    """Commands reach the proxy a moment after they are issued."""
    return eventually(lambda: ask(proxy, session, **changes)[1].get("error"))["message"]


def agent_on(proxy, route, stream=False, session=None, **headers):
    prefix, _, api = route.rpartition(" ")
    headers |= {"Authorization": f"Bearer {KEY}", "x-goog-api-key": KEY}
    headers |= {"x-litellm-session-id": session} if session else {}
    return Agent(proxy.url + prefix, api, stream, headers, {"fetch": lambda id: f"invoice {id} is for {17 * id} euros"})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["chat", "responses", "messages", "gemini", "/anthropic messages", "/gemini gemini"])
def test_with_no_traces_a_loop_is_nudged_and_then_refused_on_every_route(proxy, server, route, stream):
    agent, before = agent_on(proxy, route, stream, session := unique()), len(proxy.model.requests)
    with pytest.raises(Refused) as refused:
        agent.run("Loop.")
    assert refused.value.status == (402 if "messages" in route else 400)
    assert f"{MARKER} Refused by stop (repeat)" in refused.value.body.decode()
    paid = proxy.model.requests[before:]
    nudges = [request.text.count(MARKER) for request in paid]
    assert (nudges[0], bool(nudges[-1]), sorted(nudges)) == (0, True, nudges)

    expected = [len(paid), len(agent.ran), sum(each.usage.input for each in paid)]
    counted = ("model_calls", "tool_calls", "input_tokens")

    def totals():
        return [(server.session(session) or {}).get(name) for name in counted]

    with contextlib.suppress(AssertionError):
        eventually(lambda: totals() == expected)
    assert totals() == expected


def test_with_no_header_the_person_can_speak_again_after_a_loop(proxy):
    agent = agent_on(proxy, "chat")
    with pytest.raises(Refused):
        agent.run("Loop.")
    assert agent.run("Try the archive instead.") == "Found."


def test_a_stop_that_came_from_traces_holds_until_the_person_speaks_and_a_kill_holds_after(proxy, server):
    run = Run()
    call_id = repeat_until(server, run, "stop")
    again = [*bodies(call_id)[PATHS[0]]["messages"], {"role": "user", "content": "Try the archive instead."}]
    assert "(repeat)" in refusal(proxy, run.session, call_id=call_id)
    assert ask(proxy, run.session, messages=again)[0] == 200
    server.override("kill", session=run.session)
    assert "override.kill" in refusal(proxy, run.session, messages=again)


def test_a_kill_holds_on_a_route_with_no_transcript(proxy, server):
    server.override("kill", session=(session := unique()))
    refusal(proxy, session)
    body, headers = {"model": "gpt-4o-mini", "input": ["Hello"]}, {"x-litellm-session-id": session}
    assert "override.kill" in request(f"{proxy.url}/v1/embeddings", body, KEY, headers)[1]["error"]["message"]


def test_a_client_recognises_a_kill_and_does_not_retry(proxy, server):
    server.override("kill", session=(session := unique()))
    refusal(proxy, session)
    done = proxy.environment.run("-c", RETRYING_CLIENT, proxy.url, KEY, session)
    assert done.stdout.split() == ["1", "tripcoil_stop", "stop"]


@pytest.mark.parametrize("header", ["x-claude-code-session-id", "baggage", "traceparent"])
def test_the_session_is_found_in_other_headers(proxy, server, header):
    server.override("kill", session=(session := uuid4().hex))
    refusal(proxy, session)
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
    stop = server.override("stop_all")
    try:
        refusal(proxy, unique())
        request(f"{proxy.url}/{(marker := unique())}")
        eventually(lambda: marker in proxy.log.read_text())
        with pytest.raises(AssertionError, match=r"Refused by stop \(override.stop_all\)"):  # it exits with an error
            agent(provider, tmp_path, settings)
    finally:
        server.override("lift", command=stop["id"])
    assert proxy.log.read_text().rpartition(marker)[2].count('"POST ') == 1
    eventually(lambda: ask(proxy, unique())[0] == 200)


def test_a_call_that_would_pass_a_budget_is_refused(proxy):
    with pytest.raises(Refused, match=r"budget\.(tokens|steps)"):
        agent_on(proxy, "chat", **{"x-tripcoil-workflow": "capped"}).run("Count.")


def test_a_healthy_run_is_untouched(proxy):
    assert (agent := agent_on(proxy, "chat")).run("Count.") == "Fine."
    assert (len(agent.ran), MARKER in proxy.model.requests[-1].text) == (12, False)


def test_calls_pass_when_the_server_hangs_or_dies(proxy):
    """Last, since the proxy does not get its server back."""
    proxy.relay.frozen = True
    assert ask(proxy, unique())[0] == 200
    proxy.relay.cut()
    assert ask(proxy, unique())[0] == 200
