"""Every kind of override, from the command line to the agent. On Kafka, operator and agent use different processes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import pytest

import tripcoil
from tests.console.fleet import POLICY, ask, check, cli, read, repeat, token_for
from tests.support.parts import eventually
from tests.support.servers import HOSTS, OPERATOR_TOKEN, Server, request, serving
from tests.support.traffic import Run, unique
from tripcoil.detectors.decisions.overrides import KINDS


class Cluster(NamedTuple):
    operators: Server
    agents: Server
    token: str


class Case(NamedTuple):
    words: list[str]  # after `tripcoil override`
    call: dict  # what an agent then asks
    before: str
    after: str


@pytest.fixture(scope="module", params=HOSTS)
def cluster(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("first"), host=request.param, policy=POLICY) as first:
        second = first
        if first.kafka:
            arguments = "--kafka", first.kafka.address, "--role", "control"
            second = Server(tmp_path_factory.mktemp("second"), *arguments, policy=POLICY, env=first.kafka.env).start()
        try:
            yield Cluster(first, second, token_for(first, "on-call", "admin"))
        finally:
            second.stop()


def kill_session(cluster):
    session = unique()
    return Case(["kill", session, "--force"], {"session": session}, "allow", "stop")


def kill_workflow(cluster):
    name = unique("flow")
    return Case(["kill", "--workflow", name], {"session": unique(), "workflow": name}, "allow", "stop")


def disable_tool(cluster):
    tool = unique("tool")
    return Case(["disable", tool], {"session": unique(), "tool": tool}, "allow", "block")


def disable_risk_class(cluster):
    name = unique("flow")
    call = {"session": unique(), "workflow": name, "risk": "R2"}
    return Case(["disable", "--risk", "r1", "--workflow", name], call, "allow", "block")


def quarantine(cluster):
    tenant = unique("tenant")
    return Case(["quarantine", tenant], {"session": unique(), "tenant": tenant}, "allow", "stop")


def _over_budget(cluster):
    run = Run(workflow="capped")
    run.tool("search", tokens=(1500, 10))
    cluster.operators.export(run.take())
    for server in (cluster.operators, cluster.agents):
        eventually(lambda server=server: (server.session(run.session) or {}).get("commands"))
    return run.session


def reset_session(cluster):
    session = _over_budget(cluster)
    return Case(["reset", session], {"session": session, "tool": None}, "stop", "allow")


def raise_budget(cluster):
    session = _over_budget(cluster)
    return Case(["raise-budget", session, "--add", "tokens=5000"], {"session": session, "tool": None}, "stop", "allow")


def reset_service(cluster):
    for _ in range(3):
        run = Run(workflow="shop")
        run.tool("charge", error="503 Service Unavailable")
        cluster.operators.export(run.take())
    eventually(lambda: check(cluster.operators, "any", "charge")["action"] == "pause")
    return Case(["reset", "--service", "payments"], {"session": unique(), "tool": "charge"}, "pause", "allow")


def _staged(cluster):
    call = {"session": unique(), "workflow": "shop", "tool": "refund", "arguments": {"order": 7}}
    approval = check(cluster.agents, **call)["command"]["evidence"]["approval"]
    eventually(lambda: approval in cli(cluster.operators, "approvals").stdout)
    return approval, call


def approve(cluster):
    approval, call = _staged(cluster)
    return Case(["approve", approval], call, "pause", "allow")


def reject(cluster):
    approval, call = _staged(cluster)
    return Case(["reject", approval], call, "pause", "block")


def resolve(cluster):
    call = {"session": unique(), "workflow": "shop", "tool": "send_mail", "arguments": {"to": "billing"}}
    granted = check(cluster.agents, **call)
    cluster.agents.as_agent("/v1/report", call | {"claim": granted["claim"], "write_outcome": "unknown"})
    return Case(["resolve", granted["idempotency_key"], "--outcome", "failed"], call, "block", "allow")


def lift(cluster):
    session = unique()
    kill = cluster.agents.override("kill", session=session)
    eventually(lambda: kill["id"] in cli(cluster.operators, "override", "list").stdout)
    return Case(["lift", kill["id"]], {"session": session}, "stop", "allow")


def stop_all(cluster):
    return Case(["stop-all"], {"session": unique()}, "allow", "stop")


CASES = [kill_session, kill_workflow, disable_tool, disable_risk_class, quarantine, reset_session, raise_budget]
CASES += [reset_service, approve, reject, resolve, lift]


def make(cluster, *words):
    done = cli(cluster.operators, "override", *words, "-r", "paged", "--code", "INC-1", "--json", token=cluster.token)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def answers(server, case, action):
    return eventually(lambda: check(server, **case.call)["action"] == action)


def audited(server, made):
    return next((each for each in read(server, "audit")["overrides"] if each["id"] == made["id"]), None)


def heard_since(server, cursor, ids):
    """Follows the commands as a subscriber does."""
    while ids:
        page = server.as_agent(f"/v1/commands?after={cursor}&wait=30")
        assert page["commands"] and not page["reset"]
        cursor, ids = page["cursor"], ids - {command["id"] for command in page["commands"]}


@pytest.mark.parametrize("prepare", [*CASES, stop_all])
def test_an_override_reaches_the_agent_and_the_audit_log(cluster, prepare):
    case = prepare(cluster)
    answers(cluster.agents, case, case.before)
    cursor = cluster.agents.as_agent("/v1/commands")["cursor"]

    made = make(cluster, *case.words, "--for", "10m")

    assert made["commands"] or made["kind"] == "resolve"
    heard_since(cluster.agents, cursor, {command["id"] for command in made["commands"]})
    answers(cluster.agents, case, case.after)
    for server in (cluster.operators, cluster.agents):
        entry = eventually(lambda server=server: audited(server, made))
        assert (entry["author"], entry["reason"], entry["code"], entry["ttl_seconds"]) == (
            "on-call",
            "paged",
            "INC-1",
            600,
        )
    if prepare is stop_all:
        eventually(lambda: read(cluster.operators, "status")["stop_all"])
        make(cluster, "lift", made["id"])
        answers(cluster.agents, case, "allow")


def test_a_waiting_subscriber_is_woken(cluster):
    workflow = unique("flow")
    path = f"/v1/commands?workflow={workflow}&wait=60&after={cluster.agents.as_agent('/v1/commands')['cursor']}"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.agents.as_agent, path)
        made = make(cluster, "kill", "--workflow", workflow)
        assert made["id"] in [command["id"] for command in waiting.result()["commands"]]


def test_an_override_ends_by_itself(cluster):
    session = unique()
    made = make(cluster, "kill", session, "--for", "300ms", "--force")
    eventually(lambda: time.time() > made["at"] + 0.3)
    assert check(cluster.agents, session)["action"] == "allow"
    assert made["id"] not in cli(cluster.operators, "override", "list").stdout


def test_of_two_operators_only_one_answers_an_approval(cluster):
    approval, _ = _staged(cluster)

    def answer(server, kind):
        body = {"kind": kind, "approval": approval, "reason": "mine"}
        return request(f"{server.control}/v1/overrides", body, OPERATOR_TOKEN)[0]

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(answer, cluster[:2], ["approve", "reject"])) == [200, 409]


def test_a_request_that_reaches_two_control_processes_makes_one_override(cluster):
    session = _over_budget(cluster)
    with ThreadPoolExecutor() as pool:
        raise_at = partial(ask, kind="raise_budget", session=session, budgets={"tokens": 5000})
        assert len({answer["id"] for _, answer in pool.map(raise_at, cluster[:2])}) == 1
    for server in cluster[:2]:
        eventually(lambda server=server: read(server, "timeline", session=session)["budgets"][0]["limit"] == 6000)
        assert [each.get("session") for each in read(server, "audit")["overrides"]].count(session) == 1


def test_raises_add_up_in_a_connected_guard(cluster):
    def fits(tokens):
        with guard.session(name, workflow="capped") as session, suppress(tripcoil.Tripped):
            with session.model_call("gpt-4o-mini", input_tokens=tokens) as call:
                call.record(input_tokens=1, output_tokens=0)
            return True
        return False

    name = unique()
    with closing(tripcoil.Guard(cluster.agents.control)) as guard:
        assert fits(1)
        first, _ = (make(cluster, "raise-budget", name, "--add", f"tokens={add}") for add in (5000, 10_000))
        eventually(lambda: fits(15_000))
        make(cluster, "lift", first["id"])
        eventually(lambda: not fits(15_000))
        eventually(lambda: fits(10_000))


def test_every_control_process_shows_the_same_session_and_verdict(cluster):
    repeat(cluster.operators, run := Run(), 10)
    for server in (cluster.operators, cluster.agents):
        eventually(lambda server=server: (server.session(run.session) or {}).get("tool_calls") == 10)
    cluster.agents.as_operator("/v1/labels", {"session": run.session, "label": "stuck"})
    for server in (cluster.operators, cluster.agents):
        eventually(lambda server=server: f"{run.session},stuck" in server.as_operator("/v1/labels.csv"))
        timeline = read(server, "timeline", session=run.session)
        assert (timeline["state"], timeline["total_steps"], timeline["label"]) == ("burning", 20, "stuck")


def test_every_kind_survives_a_crash(cluster):
    cases = [prepare(cluster) for prepare in CASES]
    made = [make(cluster, *case.words) for case in cases]
    made.append(everything := make(cluster, "stop-all"))
    assert {each["kind"] for each in made} == set(KINDS)

    servers = {cluster.operators, cluster.agents}
    for server in servers:
        server.kill()
    for server in [server.start(wait=False) for server in servers]:
        server.wait_until_ready()

    assert all(audited(server, each)["author"] == "on-call" for server in servers for each in made)
    assert check(cluster.agents, unique())["action"] == "stop"
    make(cluster, "lift", everything["id"])
    for case in cases:
        answers(cluster.agents, case, case.after)
