import codecs
import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.parts import ROOT
from tests.support.servers import tripcoil
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.file import PolicyError, json_schema, parse_policy, policy_from_json, policy_to_json
from tripcoil.streams.policy_source import in_mode

EXAMPLES = sorted((ROOT / "examples" / "policies").glob("*.yaml"))
SUPPORT = (ROOT / "examples" / "policies" / "support.yaml").read_text()


def test_short_forms_and_units():
    support = parse_policy(SUPPORT).workflows["support"]
    assert (support.budgets.steps.soft, support.budgets.steps.hard) == (None, 6)
    assert support.budgets.wall_clock.hard == 12
    assert support.tools["search_kb"].fallback.cached == 600
    assert support.fallback.action == "escalate"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workflows:\n  a:\n    budget: {}", "policy:3: workflows.a.budget: unknown key; did you mean `budgets`?"),
        ("mode: enforced", "policy:1: mode: expected one of shadow, soft, enforce, got 'enforced'"),
        ("workflows:\n  a:\n    budgets:\n      steps: six", "policy:4: workflows.a.budgets.steps: expected a number"),
        ("workflows: {a: {budgets: {steps: -1}}}", "steps: expected a number >= 0"),
        ("workflows: {a: {budgets: {steps: .nan}}}", "steps: expected a number"),
        ("workflows: {a: {budgets: {cost_usd: '1,50'}}}", "expected a number, got '1,50'"),
        ("workflows: {a: {budgets: {wall_clock: soon}}}", "wall_clock: expected a duration such as 30s"),
        ("workflows: {a: {budgets: {tokens: {soft: 9, hard: 1}}}}", "tokens: soft (9) is above hard (1)"),
        ("workflows: {a: {budgets: {cost_usd: {hard: 1,50}}}}", "cost_usd.50: unknown key"),
        ("mode: soft\nmode: shadow", "policy:2: mode: already set on line 1"),
        ("services:\n  pay: {failures: 3}", "policy:2: services.pay: `tools` is required"),
        ("workflows:\n\ta: {}", "policy:2: not valid YAML"),
        ("format: 2\nnew_key: 1", "this tripcoil reads format 1; upgrade it"),
        ("- a", "expected keys and values"),
        ("", "the file is empty"),
        ("[" * 5000, "nested too deeply"),
        ("a" * 600_000, "at most 512 KiB"),
        ("version: caf\xe9".encode("latin-1"), "not UTF-8 text"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_errors_name_the_key_and_line(text, message):
    with pytest.raises(PolicyError) as raised:
        parse_policy(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SUPPORT.encode(),
        SUPPORT.encode("utf-16"),
        SUPPORT.replace("\n", "\r\n"),
        SUPPORT.replace("\n", "\n\n"),
        "---\n" + SUPPORT,
        SUPPORT.replace("R4", "r4").replace("escalate", "Escalate").replace("12s", "12 S").replace("24000", "24_000"),
        json.dumps(yaml.safe_load(SUPPORT)),
    ],
    ids=["bom", "utf-16", "crlf", "empty-rows", "marker", "spelling", "json"],
)
def test_a_file_as_people_save_it(saved):
    assert parse_policy(saved) == parse_policy(SUPPORT)


def test_anchors_merge():
    policy = parse_policy("workflows:\n  a: &base {mode: soft, fallback: stage}\n  b: {<<: *base, mode: shadow}")
    assert (policy.workflows["b"].mode, policy.workflows["b"].fallback.action) == ("shadow", "stage")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_fit_the_schema_and_survive_the_trip_to_a_guard(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), json_schema())
    policy = parse_policy(path.read_bytes())
    assert policy_from_json(policy_to_json(policy)) == policy


def test_the_schema_refuses_unknown_keys_and_the_committed_one_is_current():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"workflows": {"a": {"budget": {}}}}, json_schema())
    committed = json.loads((ROOT / "docs" / "policy.schema.json").read_text())
    assert committed == json.loads(json.dumps(json_schema())), "run: tripcoil policy schema > docs/policy.schema.json"


KEYS = st.sampled_from(["workflows", "budgets", "steps", "tools", "a", "hard", "mode", "<<", "services", "excerpts"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(DOCUMENTS.map(yaml.safe_dump) | st.binary(max_size=40))
def test_any_input_gives_a_usable_policy_or_a_policy_error(text):
    try:
        policy = parse_policy(text)
    except PolicyError as error:
        assert str(error).startswith("policy:")
    else:
        assert policy_from_json(policy_to_json(policy)) == policy


def test_the_most_specific_mode_wins_and_the_command_line_caps_it():
    policy = parse_policy(
        "mode: shadow\nrules: {'budget.*': enforce}\nworkflows: {'a*': {mode: soft}, ab: {rules: {repeat: enforce}}}"
    )
    cases = [("z", "repeat"), ("z", "budget.steps"), ("ac", "budget.steps"), ("ab", "repeat"), ("ab", "cycle")]
    for compiled, expected in [
        (CompiledPolicy(policy), ["shadow", "enforce", "soft", "enforce", "soft"]),
        (CompiledPolicy(in_mode(policy, "shadow")), ["shadow"] * 5),
    ]:
        assert [compiled.rules_for(workflow).mode_of(rule) for workflow, rule in cases] == expected


def test_policy_check(tmp_path):
    assert "valid" in tripcoil("policy", "check", EXAMPLES[0]).stdout
    (tmp_path / "bad.yaml").write_text("version: 1\nmoed: soft\n")
    done = tripcoil("policy", "check", tmp_path / "bad.yaml")
    assert done.returncode == 2
    assert "bad.yaml:2: moed: unknown key; did you mean `mode`?" in done.stderr


def test_a_no_break_space_is_named_as_the_cause():
    with pytest.raises(PolicyError, match="line 2 has a no-break space"):
        parse_policy("# copied from a page\nversion:\N{NO-BREAK SPACE}7\nmode: soft\n".encode())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("workflows:\n a:\n  allowed_tools: search, read", "workflows: {a: {allowed_tools: [search, read]}}"),
        ("workflows: {a: {allowed_tools: ['search; read']}}", "workflows: {a: {allowed_tools: [search, read]}}"),
        ("workflows: {a: {allowed_tools: [“a*”, ‘b’]}}", "workflows: {a: {allowed_tools: [a*, b]}}"),
        ("services:\n a:\n  tools: |\n   pay\n   refund\n", "services: {a: {tools: [pay, refund]}}"),
        ("workflows: {a: {tools: {b: {target: 'to,cc'}}}}", "workflows: {a: {tools: {b: {target: [to, cc]}}}}"),
        ("tenants: {“*”: {daily_tokens: 5}}", "tenants: {'*': {daily_tokens: 5}}"),
        ("retention: {history: 2 weeks, idle_sessions: 90 min}", "retention: {history: 1209600, idle_sessions: 5400}"),
        ("retention: {max_size: 1.5 gb}", "retention: {max_size: 1500MB}"),
    ],
)
def test_typed_policies_are_read_as_meant(typed, meant):
    assert parse_policy(typed) == parse_policy(meant)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((f"retention: {{history: {bare}}}", f"expected a unit, as in {bare}s") for bare in (0, 30, 720, 3650)),
        ("retention: {idle_sessions: '24'}", "expected a unit"),
        ("retention: {history: 6m}", "days for months"),
        ("retention: {max_size: 10}", "with its unit"),
        ("workflows: {a: {tools: {b: {approval_ttl: 24}}}}", "expected a unit"),
        ("workflows: {a: {tools: {b: {duplicate_window: 15}}}}", "expected a unit"),
        ("workflows: {a: {allowed_tools: search read}}", "write [search, read] for several"),
        ("workflows: {a: {allowed_tools: [a, get_x get_y]}}", "write [get_x, get_y] for several"),
        ("workflows: {a: {allowed_tools: none}}", "[] for none"),
        ("workflows: {a: {allowed_tools: ['get_{a,b}']}}", "no braces"),
        ("workflows:\n a:\n  tools:\n   refund, pay: {risk: R4}", "give refund and pay an entry each"),
        ("workflows: {a: {tools: {refund, pay: {risk: R4}}}}", "refund: has no settings"),
        ("workflows: {sales–ops: {}}", "U+2013 (en dash)"),
        ("workflows: {a: {tools: {'refund\u200b': {}}}}", "U+200B (zero width space)"),
        ("workflows: {a: {tools: {'refund ': {}}}}", "ends with a space"),
        ("users: {＊: {}}", "U+FF0A"),
        ("users: {“*: {}}", "U+201C"),
        ("users: {*: {}}", "needs quotes"),
        ("rules: {repeats: shadow}", "policy:1: rules.repeats: no such rule; did you mean `repeat`?"),
        ("workflows: {a: {rules: {'budgets.*': enforce}}}", "no such rule"),
        ("rules: {approval: enforce}", "did you mean `risk.approval`?"),
        ("workflows: {a: {budgets: {writes: none}}}", "`unlimited` for no limit, or 0"),
        ("workflows: {a: {budgets: {tokens: 24.000}}}", "no separator"),
        ("workflows: {a: {explicit: [mode]}}", "unknown key"),
    ],
)
def test_what_could_be_misread_is_refused(text, message):
    with pytest.raises(PolicyError) as raised:
        parse_policy(text.encode())
    assert message in str(raised.value)


def test_unusual_names_that_are_meant_are_kept():
    policy = parse_policy(
        "loops: {plugins: [mine]}\nrules: {deletes: shadow}\n"
        "tenants:\n Acme, Inc.: {}\n O’Brien: {}\n Support – EU: {}\n می\u200cخواهم: {}\n"
        'workflows: {"a\\u2013b": {allowed_tools: [Search the internet], tools: {pay: {not_committed: ["No, sorry"]}}}}'
    )
    assert list(policy.tenants) == ["Acme, Inc.", "O’Brien", "Support – EU", "می\u200cخواهم"]
    assert policy.workflows["a–b"].allowed_tools == ["Search the internet"]
    assert policy.workflows["a–b"].tools["pay"].not_committed == ["No, sorry"]


@pytest.mark.parametrize("name", ["^refund$", "refund()", "\\*", "[search, refund]"])
def test_a_name_in_another_notation_is_refused(name):
    with pytest.raises(PolicyError, match="would match nothing"):
        parse_policy(f"workflows: {{w: {{allowed_tools: ['{name}']}}}}")
