"""Finding a request's session and agent, and reading each step once."""

import gc
import json
import random
import weakref

import pytest

from tests.frameworks.scripted_model import ScriptedModel, call
from tests.gateway.clients import APIS, Agent, Refused
from tests.gateway.parts import gateway, upstream
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.step import Kind
from tripcoil.gateway import conversations, request
from tripcoil.guard import local_session

TOOLS = {"fetch": lambda id: f"invoice {id} is for {id * 17} euros"}
NAMED = {"x-tripcoil-session": "ticket-42"}
BRIEF = "Look up the disputed invoice in the ledger."
SUMMARY = "So far I have fetched the first two invoices, and both were paid in full. The third is next."


def counting(request):
    return call("fetch", id=len(request.results)) if len(request.results) < 4 else "Done."


def without_ids(choose):
    """Gemini's older models, which give a call no id."""

    def answer(request):
        contents = request.json()["contents"]
        reply = choose(sum("functionResponse" in part for each in contents for part in each["parts"]))
        part = {"text": reply} if isinstance(reply, str) else {"functionCall": {"name": "fetch", "args": {"id": reply}}}
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}

    return upstream(answer)


def calls_by_session(proxy):
    return sorted(sum(step.session == session for step in proxy.tools()) for session in proxy.sessions())


def turns(proxy):
    return sum(step.kind is Kind.USER for step in proxy.steps)


def interleave(agents, seed):
    chance, working = random.Random(seed), list(agents)
    while working:
        if not (agent := chance.choice(working)).step().calls:
            working.remove(agent)


@pytest.mark.parametrize("api", APIS)
def test_callers_with_one_key_and_one_prompt_are_kept_apart(api):
    with ScriptedModel(counting) as model, gateway(model) as proxy:
        interleave([Agent(proxy.url, api, tools=TOOLS).hear("Total the invoices.") for _ in range(5)], seed=1)
    assert (calls_by_session(proxy), proxy.commands) == ([4] * 5, [])


@pytest.mark.parametrize("seed", range(5))
def test_so_are_callers_whose_transcripts_are_alike_in_every_byte(seed):
    with without_ids(lambda done: done if done < 4 else "Done.") as model, gateway(model) as proxy:
        interleave([Agent(proxy.url, "gemini", tools=TOOLS).hear("Total the invoices.") for _ in range(5)], seed)
    assert (calls_by_session(proxy), proxy.commands) == ([4] * 5, [])


def test_so_are_callers_that_open_with_the_same_examples():
    with ScriptedModel(counting) as model, gateway(model) as proxy:
        example = Agent(model.url.removesuffix("/v1"), tools=TOOLS)
        example.run("An example.")
        for _ in range(3):
            Agent(proxy.url, tools=TOOLS, items=list(example.items)).run("Hello.")
    assert calls_by_session(proxy) == [0, 0, 0]


def test_another_key_cannot_continue_a_conversation():
    with ScriptedModel(counting) as model, gateway(model) as proxy:
        (agent := Agent(proxy.url, tools=TOOLS).hear("Go.")).step()
        agent.headers = {"Authorization": "Bearer another"}
        agent.step()
    assert len(proxy.sessions()) == 2


@pytest.mark.parametrize("api", APIS)
def test_a_chat_with_no_tools_is_one_session_with_a_turn_for_each_prompt(api):
    with ScriptedModel(lambda _: "Yes.") as model, gateway(model) as proxy:
        ann, bob = Agent(proxy.url, api), Agent(proxy.url, api)
        ann.run("I am Ann."), bob.run("I am Bob.")
        ann.run("Sure?"), bob.run("Sure?")
        bob.run("Thanks."), ann.run("Thanks.")
    anns, bobs, *rest = [step.session for step in proxy.models()]
    assert (rest, turns(proxy)) == ([anns, bobs, bobs, anns], 6)
    assert anns != bobs


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_loop_is_seen_through_a_sliding_window(has_ids):
    scripted = ScriptedModel(lambda _: call("fetch", id=1)) if has_ids else without_ids(lambda _: 1)
    with scripted as model, gateway(model) as proxy:
        agent = Agent(proxy.url, "gemini", tools=TOOLS).hear("Go.")
        while (reply := agent.step()).calls and len(agent.ran) < 30:
            agent.items = [{"role": "user", "parts": [{"text": f"{len(agent.ran)} calls so far."}]}, *agent.items[-2:]]
    assert reply.text.startswith(f"{MARKER} Stopped")
    assert calls_by_session(proxy)[-1] == len(agent.ran)


@pytest.mark.parametrize("headers", [{}, NAMED])
@pytest.mark.parametrize("api", APIS)
def test_a_summary_that_replaces_the_transcript_continues_the_turn(api, headers):
    script = [call("fetch", id=1), call("fetch", id=2), SUMMARY, call("fetch", id=3), "Done."]
    with ScriptedModel(script) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, api, headers=headers, tools=TOOLS).hear("Total the invoices.")
        agent.step(), agent.step()
        summary, agent.items = agent.run("Summarise your work."), []
        agent.run(f"This conversation goes on from a summary: {summary} Continue.")
    assert (calls_by_session(proxy), turns(proxy)) == ([3], 1)


def delegating(tool, brief=BRIEF):
    def script(request):
        if BRIEF in request.messages[0].text:
            return call("fetch", id=7) if not request.results else "It is paid."
        return [call(tool, request=brief)] * 4 if not request.results else "Done."

    return ScriptedModel(script)


@pytest.mark.parametrize("headers", [{}, NAMED])
def test_parallel_sub_agents_share_their_parents_session_and_not_its_loops(headers):
    with delegating("ask_helper") as model, gateway(model) as proxy:
        parent = Agent(proxy.url, headers=headers, tools={"ask_helper": lambda request: "Paid."}).hear("Settle it.")
        reply = parent.ask()
        interleave([Agent(proxy.url, headers=headers, tools=TOOLS).hear(f"Task: {BRIEF}") for _ in range(4)], seed=2)
        parent.take(reply)
    assert (calls_by_session(proxy), turns(proxy), proxy.commands) == ([4], 1, [])
    assert len({step.agent for step in proxy.tools()} - {""}) == 4


def test_a_sub_agent_that_two_callers_could_have_started_joins_neither():
    with delegating("ask_helper") as model, gateway(model) as proxy:
        for _ in range(2):
            Agent(proxy.url, tools={"ask_helper": None}).hear("Settle it.").ask()
        Agent(proxy.url, tools=TOOLS).run(BRIEF)
    assert calls_by_session(proxy) == [0, 0, 1]


def test_a_search_for_the_words_of_a_strangers_prompt_starts_no_sub_agent():
    with delegating("search") as model, gateway(model) as proxy:
        tools = TOOLS | {"search": None}
        Agent(proxy.url, tools=tools).hear("Settle it.").ask()
        Agent(proxy.url, tools=tools).run(BRIEF)
    assert calls_by_session(proxy) == [0, 1]


@pytest.mark.parametrize(
    ("headers", "session"),
    [
        ({"x-claude-code-session-id": "a-1", "x-claude-code-agent-id": "helper"}, "a-1"),
        ({"session-id": "b-2", "thread-id": "b-2"}, "b-2"),
        ({"baggage": "team=7, session.id=c%203"}, "c 3"),
        ({"traceparent": f"00-{'ab' * 16}-00f067aa0ba902b7-01"}, "ab" * 16),
    ],
)
def test_a_header_names_the_session(headers, session):
    with ScriptedModel(counting) as model, gateway(model) as proxy:
        Agent(proxy.url, headers=headers | {"x-tripcoil-tenant": "acme"}, tools=TOOLS).run("Go.")
    assert {(step.session, step.tenant) for step in proxy.steps} == {(session, "acme")}
    assert all(bool(step.agent) == ("x-claude-code-agent-id" in headers) for step in proxy.tools())


@pytest.mark.parametrize("headers", [{}, NAMED])
def test_a_request_that_is_tried_again_is_read_once(headers):
    def answer(request):
        if len(model.requests) % 3 != 1:
            request.status = 429
            return {"error": {"message": "slow down"}}
        part = {"functionCall": {"name": "fetch", "args": {"id": len(model.requests)}}}
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}

    with upstream(answer) as model, gateway(model) as proxy:
        agent = Agent(proxy.url, "gemini", headers=headers, tools=TOOLS).hear("Go.")
        for _ in range(3):
            agent.step()
            for _ in range(2):
                with pytest.raises(Refused):
                    agent.ask()
    assert (calls_by_session(proxy), turns(proxy)) == ([3], 1)
    assert [bool(step.cost_usd) for step in proxy.models()] == [True, False, False] * 3


def test_after_a_restart_the_session_and_its_loop_are_found_in_the_transcript():
    with ScriptedModel(lambda _: call("fetch", id=1)) as model:
        with gateway(model) as proxy:
            Agent(proxy.url, tools=TOOLS).run("Go.")
        allowed, agent = len(proxy.tools()), Agent("", tools=TOOLS).hear("Go.")
        with gateway(model) as before:
            agent.url = before.url
            agent.step(), agent.step(), agent.step()
        with gateway(model) as after:
            agent.url = after.url
            while agent.step().calls:
                pass
    assert (after.sessions(), len(agent.ran)) == (before.sessions(), allowed)
    assert len({step.span_id for step in before.tools() + after.tools()}) == allowed


def test_only_what_is_new_in_a_transcript_is_decoded(monkeypatch):
    decoded = []
    monkeypatch.setattr(request, "decode", lambda item: decoded.append(item) or json.loads(bytes(item)))
    with ScriptedModel(lambda asked: call("fetch", id=len(asked.results))) as model, gateway(model) as proxy:
        agent, counts = Agent(proxy.url, tools=TOOLS).hear("Go."), []
        for _ in range(30):
            decoded.clear()
            agent.step()
            counts.append(len(decoded))
    assert counts[-1] == counts[5] <= 6


def test_old_conversations_are_forgotten(monkeypatch):
    monkeypatch.setattr(conversations, "MAX_CONVERSATIONS", 3)
    monkeypatch.setattr(local_session, "MAX_SESSIONS", 3)
    with ScriptedModel(counting) as model, gateway(model) as proxy:
        Agent(proxy.url, tools=TOOLS).hear("Go.").ask()
        first = weakref.ref(next(iter(proxy.conversations._recent)).caller.local)
        for _ in range(8):
            Agent(proxy.url, tools=TOOLS).hear("Go.").ask()
        gc.collect()
        assert first() is None
        assert len({each for found in proxy.conversations._index.values() for each in found}) == 3
