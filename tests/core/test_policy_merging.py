import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cli import cli
from tests.support.servers import serving
from tripcoil import Guard, Paused
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.file import parse_policy, policy_from_json, policy_to_json
from tripcoil.detectors.policy.schema import Limit
from tripcoil.detectors.policy.writing import yaml_lines

BROAD = """
loops: {patience: 2, embeddings: null}
workflows:
  "*":
    budgets: {steps: 50, cost_usd: {soft: 3, hard: 5}, tokens: {hard: 9000, per: step}}
    allowed_tools: [refund, print_label]
    max_r4_actions: 3
    fallback: escalate
    rules: {repeat: soft}
    loops: {same_failures: 6}
    agents: {"check*": {budgets: {steps: 7}}}
    tools:
      refund: {risk: R4, approval: required, max_calls: {hard: 1, per: session}, timeout: 5s}
"""


def compiled_of(text):
    """As a Guard gets it from its server, after `tune` has written it again."""
    policy = parse_policy(text)
    assert parse_policy("\n".join(yaml_lines(policy, {}))) == policy
    assert b"explicit" not in policy_to_json(policy)
    assert policy_from_json(policy_to_json(policy)) == policy
    return CompiledPolicy(policy)


def support(section):
    return compiled_of(f"{BROAD}  support: {section}").rules_for("support")


def test_a_refund_still_waits_for_approval_after_a_workflow_gets_its_own_section(tmp_path):
    (tmp_path / "policy.yaml").write_text(BROAD + "  support: {tools: {print_label: {loops: false}}}")
    guard, paid = Guard(policy=tmp_path / "policy.yaml"), []

    @guard.tool
    def refund(order):
        paid.append(order)

    with guard.session("s", workflow="support"), pytest.raises(Paused):
        refund("A-1")
    assert not paid


@pytest.mark.parametrize(
    "section",
    [
        "{}",
        "{tools: {}, budgets: {}}",
        "{tools: {print_label: {loops: false}}}",
        "{tools: {refund: {loops: false}}}",
        "{tools: {'ref*': {cost_usd: 1}}}",
        "{tools: {'*': {risk: R0, approval: none, max_calls: {hard: 99, per: turn}, timeout: null}}}",
        "{tools: {'*': {max_calls: unlimited}}}",
        "\n    tools:\n      refund:\n        risk:\n        max_calls:\n    allowed_tools:",
    ],
)
def test_a_narrower_section_keeps_what_it_does_not_set(section):
    rules = support(section)
    refund, workflow = rules.tool("refund"), rules.workflow
    assert (refund.risk, refund.approval, refund.timeout) == ("R4", "required", 5)
    assert refund.max_calls == Limit(hard=1, per="session")
    assert workflow.tools["refund"] == refund
    assert (workflow.budgets.steps.hard, workflow.max_r4_actions, rules.fallback.action) == (50, 3, "escalate")
    assert workflow.allowed_tools == ["refund", "print_label"]
    assert workflow.agents["check*"].budgets.steps.hard == 7
    assert (rules.mode_of("repeat"), rules.loops.patience, rules.loops.same_failures) == ("soft", 2, 6)


def test_a_narrower_section_may_say_otherwise_even_with_a_default():
    rules = support(
        "{tools: {refund: {risk: null, approval: none, max_calls: unlimited, timeout: null}}, budgets: {steps: null},"
        " max_r4_actions: 1, allowed_tools: null, fallback: best_effort, loops: {patience: 1}, mode: enforce}"
    )
    refund, workflow = rules.tool("refund"), rules.workflow
    assert (refund.risk, refund.approval, refund.max_calls, refund.timeout) == (None, "none", None, None)
    assert (workflow.budgets.steps, workflow.max_r4_actions, workflow.allowed_tools) == (None, 1, None)
    assert (rules.fallback.action, rules.mode_of("repeat")) == ("best_effort", "enforce")
    assert (rules.loops.patience, rules.loops.same_failures, rules.loops.embeddings) == (1, 6, None)


@pytest.mark.parametrize(
    ("key", "written", "limit"),
    [
        ("cost_usd", "{soft: 1}", Limit(1, 5)),
        ("cost_usd", "{soft: 9}", Limit(None, 5)),
        ("cost_usd", "2", Limit(None, 2)),
        ("cost_usd", "20", Limit(3, 20)),
        ("cost_usd", "{hard: unlimited}", Limit(3, None)),
        ("cost_usd", "unlimited", None),
        ("tokens", "50000", Limit(None, 50000)),
        ("tokens", "{soft: 100}", Limit(100, 9000, "step")),
    ],
)
def test_limits_merge_by_bound(key, written, limit):
    assert getattr(support(f"{{budgets: {{{key}: {written}}}}}").workflow.budgets, key) == limit


def test_a_narrow_workflows_glob_can_tighten_a_tool_that_a_broad_one_names():
    compiled = compiled_of(
        "workflows: {'*': {tools: {send: {risk: R2, approval: none, max_calls: 9}}},"
        " bank: {tools: {'*': {risk: R3, approval: required, max_calls: 2}}}}"
    )
    send = compiled.rules_for("bank").tool("send")
    assert (send.risk, send.approval, send.max_calls.hard) == ("R3", "required", 2)


def test_tools_agents_tenants_and_users_merge_too():
    compiled = compiled_of(
        "workflows: {a: {tools: {'pay_*': {risk: R4}, '*_by_card': {timeout: 1s}, pay_by_card: {loops: false}},"
        " agents: {'*': {budgets: {steps: 4}}, b: {budgets: {tokens: 9}}}}}\n"
        "tenants: {'*': {daily_cost_usd: 5}, acme: {daily_tokens: 7}}\n"
        "users: {'*': {daily_cost_usd: 5}, 'vip-*': {daily_cost_usd: unlimited}}"
    )
    tool, budgets = compiled.rules_for("a").tool("pay_by_card"), compiled.rules_for("a").workflow.agents["b"].budgets
    assert (tool.risk, tool.timeout, tool.loops) == ("R4", 1, False)
    assert (budgets.steps.hard, budgets.tokens.hard) == (4, 9)
    assert compiled.caps_for("tenant", "acme").daily_cost_usd.hard == 5
    assert compiled.caps_for("user", "vip-1").daily_cost_usd is None


@pytest.mark.slow
def test_the_writes_that_a_hook_refuses_in_an_outage_are_inherited(tmp_path):
    policy = "workflows: {'*': {tools: {'pay_*': {risk: R4}}}, a: {tools: {'*_by_card': {timeout: 1s}, pay_x: {}}}}"
    with serving(tmp_path, policy=policy) as server:
        answer = server.as_agent("/v1/check", {"session": "s", "workflow": "a", "tool": "read"})
    assert answer["writes"] == {"pay_*": True, "pay_x": True}


TOOLS = st.fixed_dictionaries(
    {},
    optional={
        "risk": st.sampled_from(["R0", "R2", "R4"]),
        "approval": st.sampled_from(["none", "required"]),
        "max_calls": st.integers(0, 9),
    },
)
BY_TOOL = st.dictionaries(st.sampled_from(["*", "p*", "pay"]), TOOLS)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(["*", "s*", "shop"]), BY_TOOL))
def test_a_setting_is_loosened_only_by_a_section_that_is_narrower_in_both_names(written):
    policy = parse_policy(json.dumps({"workflows": {name: {"tools": tools} for name, tools in written.items()}}))
    tool = CompiledPolicy(policy_from_json(policy_to_json(policy))).rules_for("shop").tool("pay")
    got = {"risk": tool.risk, "approval": tool.approval, "max_calls": tool.max_calls and tool.max_calls.hard}
    for key, strictest, default in [("risk", max, None), ("approval", max, "none"), ("max_calls", min, None)]:
        said = {(len(w), len(t)): s[key] for w, tools in written.items() for t, s in tools.items() if key in s}
        kept = [
            value for at, value in said.items() if not any(o != at and o[0] >= at[0] and o[1] >= at[1] for o in said)
        ]
        assert got[key] == strictest(kept, default=default)


def test_policy_show_prints_what_results(tmp_path):
    (tmp_path / "policy.yaml").write_text(BROAD + "  support: {budgets: {steps: 6}, tools: {refund: {timeout: 2m}}}")
    shown = cli("policy", "show", tmp_path / "policy.yaml", "--workflow", "support").stdout
    assert "timeout: 2min" in shown
    (workflow,) = parse_policy(shown).workflows.values()
    assert (workflow.tools["refund"].approval, workflow.rules) == ("required", {"repeat": "soft"})
    assert (workflow.budgets.steps.hard, workflow.budgets.cost_usd.hard) == (6, 5)
    assert "mode: enforce" in cli("policy", "show", "--workflow", "support").stdout
