from contextlib import ExitStack

import tripcoil
from tests.guard.support import Tools, ask_model, refusal
from tests.server.agent import Agent
from tests.support.parts import eventually
from tests.support.servers import request, serving
from tests.support.traffic import Run, unique

POLICY = """
mode: %s
loops: {embeddings: null}
workflows: {small: {budgets: {cost_usd: %d}}, fixed: {budgets: {cost_usd: 1}}}
tenants: {acme: {daily_cost_usd: %d}}
"""


def test_a_reload_lifts_what_the_new_policy_would_not_have_halted(tmp_path):
    def actions():
        return [agent.check()["action"] for agent in agents]

    with serving(tmp_path, policy=POLICY % ("enforce", 1, 1)) as server:
        agents = [Agent(server, "small"), Agent(server, tenant="acme"), Agent(server, "fixed"), Agent(server)]
        for agent in agents:
            agent.report("read", usage={"cost_usd": 2})
        server.override("kill", session=agents[-1].session)
        assert actions() == ["stop"] * 4

        server.policy_file.write_text(POLICY % ("enforce", 5, 5))
        eventually(lambda: actions() == ["allow", "allow", "stop", "stop"])
        for agent in agents[:2]:
            agent.report("read", usage={"cost_usd": 4})
        assert actions() == ["stop"] * 4

        server.policy_file.write_text(POLICY % ("shadow", 5, 5))
        eventually(lambda: actions() == ["allow", "allow", "allow", "stop"])


OWN_LIMITS = """
loops: {embeddings: null}
workflows: {small: {budgets: {tokens: %d}}, fixed: {budgets: {tokens: 100}}, picky: {allowed_tools: [%s]}}
tenants: {acme: {daily_tokens: %d}}
"""


def test_a_reload_lifts_a_guards_own_halts_too(tmp_path):
    def refused():
        found = []
        for session in sessions:
            with session:
                call = (tools.fetch, unique()) if session.id == "picky" else (ask_model, session, "m", 1)
                found.append(bool(refusal(*call)))
        return found

    with serving(tmp_path, policy=OWN_LIMITS % (100, "rates", 100)) as server, ExitStack() as stack:
        guard = stack.enter_context(tripcoil.Guard(server.control))
        tools, picky = Tools(guard), Agent(server, "picky")
        sessions = [guard.session(name, workflow=name) for name in ("small", "fixed", "picky")]
        sessions.append(guard.session("payer", tenant="acme"))
        for session in sessions:
            ask_model(stack.enter_context(session), tokens=200)  # its turn stays open
        picky.report("fetch")
        assert refused() == [True] * 4 and picky.check("fetch")["action"] == "block"

        server.policy_file.write_text(OWN_LIMITS % (10_000, "fetch", 10_000))
        eventually(lambda: refused() == [False, True, False, False])
        eventually(lambda: picky.check("fetch")["action"] == "allow")
        for session in sessions[::3]:  # the raised caps still hold
            with session:
                ask_model(session, tokens=20_000)
        assert refused() == [True, True, False, True]


def test_lifting_a_daily_stop_does_not_turn_the_cap_off(server):
    agent = Agent(server, tenant="capped-lifted")
    agent.report("read", usage={"cost_usd": 2})
    server.override("lift", command=agent.answered("stop")["command"]["id"])
    agent.answered("allow")
    eventually(lambda: agent.report("read", usage={"cost_usd": 0.01}) or agent.check()["action"] == "stop")


def test_a_workflow_of_the_policy_replaces_a_services_name_but_not_another_workflow(server):
    run = Run(workflow="my-app")
    for workflow in ("my-app", "writer", "budgeted", "my-app"):
        run.workflow = workflow
        run.tool("read")
        server.export(run.take())
        if workflow == "my-app":
            eventually(lambda: server.session(run.session))
            claim = {"id": "k.1", "at": 0, "key": "k", "tool": "mail", "call": "c", "risk": 0, "workflow": "writer"}
            assert request(f"{server.control}/v1/claims", {**claim, "session": run.session})[1]["action"] == "pause"
    eventually(lambda: server.session(run.session)["tool_calls"] == 4)
    assert server.session(run.session)["workflow"] == "writer"
