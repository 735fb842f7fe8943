import pytest

from tests.support.cli import cli
from tests.support.parts import ROOT
from tests.tuning.history import NO_EMBEDDINGS

POLICY = """
loops: {embeddings: null}
workflows:
  support: {budgets: {steps: 3, cost_usd: {soft: 0.5}}, fallback: escalate}
services:
  payments: {tools: [charge], failures: 2}
"""


def run_case(history, case, *arguments, policy=POLICY):
    history.write("policy.yaml", policy)
    return cli("policy", "test", history.write("cases.yaml", f"policy: policy.yaml\ncases:\n- {case}"), *arguments)


def test_the_defaults_pass_the_shipped_cases(history):
    done = cli("policy", "test", "--policy", history.write("policy.yaml", NO_EMBEDDINGS))
    assert (done.exit_code, "14 passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("policy", sorted((ROOT / "examples" / "policies").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_example_policies_pass_the_shipped_cases(policy):
    assert cli("policy", "test", "--policy", policy).exit_code == 0


@pytest.mark.parametrize(
    ("policy", "failing"),
    [
        ("loops: {enabled: false}", "conflicting results: back and forth"),
        (
            NO_EMBEDDINGS + "workflows: {a: {allowed_tools: [x]}, b: {budgets: {steps: 1}}}",
            "one timeout, then recovery",
        ),
    ],
)
def test_the_shipped_cases_catch_a_lax_and_a_harsh_policy(history, policy, failing):
    done = cli("policy", "test", "--policy", history.write("policy.yaml", policy))
    assert (done.exit_code, done.stdout.count(f"FAIL  {failing}")) == (1, 1)


def test_the_manuals_cases_pass_under_the_example_policy(history):
    cases = (ROOT / "docs" / "tuning.md").read_text(encoding="utf-8").partition("```yaml")[2].partition("```")[0]
    history.write("support.yaml", (ROOT / "examples" / "policies" / "support.yaml").read_text())
    assert "2 passed, 0 failed" in cli("policy", "test", history.write("cases.yaml", cases)).stdout


def test_the_printed_cases_are_a_file_of_cases(history):
    file = history.write("mine.yaml", cli("policy", "cases").stdout)
    assert cli("policy", "test", file, "--policy", history.write("policy.yaml", NO_EMBEDDINGS)).exit_code == 0


@pytest.mark.parametrize(
    ("expecting", "fault"),
    [
        ("expect: stop, rule: budget.*, fallback: escalate", None),
        ("expect: halt", None),
        ("expect: block", "step 2, round 4: expected block, got stop by budget.steps with fallback escalate"),
        ("expect: stop, fallback: stage", "expected stop with fallback stage"),
        ("expect: halt, rule: repeat", "expected a halt by repeat"),
        ("expect: no_halt", "expected no halt"),
        ("expect: none", "expected no command"),
    ],
)
def test_an_expectation_is_of_the_last_round(history, expecting, fault):
    step = f"{{tool: look, arguments: {{page: '{{n}}'}}, times: 4, {expecting}}}"
    done = run_case(history, f"{{name: long, steps: [{{user: Go}}, {step}]}}")
    assert done.exit_code == bool(fault)
    assert (fault or "1 passed") in done.stdout


@pytest.mark.parametrize(
    "steps",
    [
        "[{say: Hello, cost_usd: 0.6, expect: degrade}]",
        "[{tool: charge, arguments: {n: '{n}'}, error: 503 Service Unavailable, times: 2, expect: pause}]",
        "[{times: 3, steps: [{user: 'Task {n}'}, {tool: look, times: 3}], expect: none}]",
    ],
)
def test_spend_services_and_turns_are_played(history, steps):
    done = run_case(history, f"{{name: x, steps: {steps}}}")
    assert done.exit_code == 0, done.output


def test_a_command_in_shadow_meets_no_expectation(history):
    case, policy = "{name: x, expect: stop, steps: [{tool: look, times: 4}]}", POLICY + "mode: shadow"
    assert "would pass with --enforce" in run_case(history, case, policy=policy).stdout
    assert run_case(history, case, "--enforce", policy=policy).exit_code == 0


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("{name: x, steps: [{tool: a, expcet: stop}]}", "cases.yaml:3: cases.steps.expcet: unknown key; did you mean"),
        ("{name: x, steps: [{tool: a}]}", "needs steps, and an `expect`"),
        ("{name: x, expect: none, steps: [{tool: a, say: b}]}", "exactly one of"),
        ("{name: x, expect: none, steps: [{times: 9999, steps: [{tool: a, times: 9999}]}]}", "at most 20,000 steps"),
        ("{name: x, expect: none, steps: [{times: 2, agent: b, steps: [{tool: a}]}]}", "`agent` does nothing"),
        ("{name: x, expect: none, steps: [{tool: a, after: 3000d, times: 9999}]}", "a year"),
        ("&a {name: x, expect: none, steps: &b [{steps: *b}]}", "nested too deeply"),
    ],
)
def test_a_bad_case_is_refused_with_its_cause(history, case, cause):
    done = run_case(history, case)
    assert (done.exit_code, cause in done.stderr) == (2, True), done.output


def test_with_several_workflows_a_case_must_name_one(history):
    case, policy = "{name: x, expect: none, steps: [{tool: a}]}", "workflows: {a: {}, b: {}}"
    assert "say which `workflow`" in run_case(history, case, policy=policy).stderr
    assert run_case(history, case, "--workflow", "b", policy=policy).exit_code == 0
