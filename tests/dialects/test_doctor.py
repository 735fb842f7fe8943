import json
from uuid import NAMESPACE_URL, uuid5

import pytest

from tests.dialects.spans import NOW, answered, as_batch, chat, span, tool, user
from tests.otlp import requests
from tests.support.servers import tripcoil
from tripcoil.collector.doctor import diagnose
from tripcoil.collector.traffic_stats import FRESH, MAX_SERVICES, TrafficStats
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Tool, Workflow


def findings(*records, policy=None, received=None):
    traffic = TrafficStats()
    traffic.add(as_batch(records), policy or Policy(), received)
    (service,) = diagnose(traffic, policy or Policy())
    return {finding.code: finding for finding in service.findings}


@pytest.mark.parametrize(
    ("records", "code", "setting"),
    [
        ([span("GET /", 1)], "no_agent_spans", "instrument"),
        (
            [tool(1, {"gen_ai.tool.call.arguments": None}, session="s", scope="agent_framework")],
            "content_off",
            "SENSITIVE",
        ),
        ([chat(1, session="s")], "no_tool_calls", "CAPTURE_MESSAGE_CONTENT"),
        ([tool(1, session="s", result=None)], "no_results", "CAPTURE_MESSAGE_CONTENT"),
        ([tool(1, scope="pydantic-ai")], "no_session_id", "conversation_id="),
        ([tool(1, session="s", dropped_attributes=3)], "dropped_attributes", "ATTRIBUTE_COUNT_LIMIT"),
        ([tool(1, session="s", trace_state="ot=th:c")], "sampling", "always_on"),
        ([tool(1, session="s"), tool(5, session="s")], "batch_delay", "OTEL_BSP_SCHEDULE_DELAY"),
        ([chat(1, {"gen_ai.request.model": "ours"}, session="s", inputs=[user("Hi")])], "unpriced", 'prices: {"ours"'),
        ([tool(1, session="s", name="send_email")], "undeclared_writes", '"send_email": {risk: R3}'),
        ([tool(1, session="s", resource={})], "no_service_name", "OTEL_SERVICE_NAME"),
    ],
)
def test_each_gap_is_found_alone_and_has_its_fix(records, code, setting):
    found = findings(*records)
    assert list(found) == [code]
    assert setting in found[code].fix


@pytest.mark.parametrize(
    ("ends", "received", "codes"),
    [
        ([1], NOW + 2, []),
        ([1], NOW + 6, ["batch_delay"]),
        ([1, 5], NOW + 86_400, ["old_spans"]),
        ([1, 5, 300], None, []),
    ],
)
def test_only_a_wait_that_batching_explains_is_blamed_on_it(ends, received, codes):
    assert list(findings(*(tool(end, session="s") for end in ends), received=received)) == codes


def test_a_good_set_up_has_no_findings():
    policy = Policy(workflows={"billing": Workflow(tools={"send_*": Tool(risk="R3")})})
    records = chat(1, session="s", asks="c", trace_state="ot=th:0"), tool(2, session="s", name="send_email")
    assert findings(*records, policy=policy) == {}


def test_a_tool_call_in_both_a_span_and_a_transcript_counts_once():
    traffic = TrafficStats(sample=False)
    for record in tool(1), chat(2, inputs=answered("call_1")):
        traffic.add(as_batch([record]), Policy(), None)
    assert diagnose(traffic, Policy())[0].tool_calls == 1


def test_traffic_without_an_agent_draws_a_warning_until_one_comes():
    traffic = TrafficStats()
    assert traffic.warning() is None
    traffic.add(as_batch([span("GET /", 1)]), Policy(), NOW)
    assert "none of 1 spans" in traffic.warning()
    traffic.add(as_batch([chat(1)]), Policy(), NOW)
    assert traffic.warning() is None


def test_a_server_samples_is_bounded_and_forgets_what_was_fixed():
    traffic = TrafficStats()
    for number in range(1000):
        traffic.add(as_batch([tool(0, dropped_attributes=1)]), Policy(), NOW)
        traffic.add(as_batch([tool(0, resource={"service.name": f"other {number}"})]), Policy(), NOW)
    assert traffic.services["billing"].cut_spans == 1
    assert len(traffic.services) <= MAX_SERVICES + 1
    traffic.add(as_batch([tool(FRESH + 1)]), Policy(), NOW + FRESH + 1)
    assert traffic.services["billing"].cut_spans == 0


def test_the_command_on_files(tmp_path):
    agent, other = tmp_path / "agent.json", tmp_path / "other.json"
    called = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "send \x1b[2J"}
    agent.write_bytes(requests.as_json(requests.traces(requests.span(1, called))))
    other.write_bytes(requests.as_json(requests.traces(requests.span(1))))
    done = tripcoil("doctor", agent)
    assert done.returncode == 0
    assert "billing: OpenTelemetry GenAI" in done.stdout
    assert "send \\x1b[2J" in done.stdout
    done = tripcoil("doctor", "--json", other)
    assert (done.returncode, json.loads(done.stdout)["findings"][0]["code"]) == (1, "no_agent_spans")


def test_it_says_when_users_share_a_session_id_but_not_when_one_trace_names_two():
    def of_users(*traces):
        return findings(*(chat(1, {"user.id": f"u{n}"}, session="s", trace=each) for n, each in enumerate(traces)))

    assert "s~user:u1" in of_users("a", "b")["shared_session_id"].problem
    assert "shared_session_id" not in of_users("a", "a")


def repeated(result, calls, **fields):
    return [
        each for n in range(calls) for each in (chat(1, session="s"), tool(1, session="s", result=result(n), **fields))
    ]


@pytest.mark.parametrize(
    ("result", "calls", "found"),
    [
        (lambda n: f"<reply {uuid5(NAMESPACE_URL, str(n))}/>{'paid ' * 30}" + "abcdefgh"[n % 8] * 30, 30, True),
        (lambda n: {"rows": [{"key": uuid5(NAMESPACE_URL, str(n)).hex, "state": "paid"}]}, 30, False),
        (lambda n: {"state": "running", "percent": 10 * n}, 10, False),
        (lambda n: "paid", 30, False),
        (lambda n: [{"type": "text", "text": "paid", "id": f"lc_{uuid5(NAMESPACE_URL, str(n))}"}], 30, False),
    ],
)
def test_it_tests_whether_equal_calls_give_equal_results(result, calls, found):
    assert list(findings(*repeated(result, calls))) == ["results_never_equal"] * found


@pytest.mark.parametrize(
    ("fields", "setting"),
    [
        ({"scope": "pydantic-ai", "resource": {"service.name": "a", "logfire.version": "6"}}, "ScrubbingOptions"),
        ({"scope": "@mastra/otel-exporter"}, "serializationOptions"),
        ({}, "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"),
    ],
)
def test_placeholders_are_found_and_the_advice_is_for_the_library(fields, setting):
    found = findings(tool(1, {"user.id": "[REDACTED]"}, session="[REDACTED]", result="[REDACTED]", **fields))
    assert list(found) == ["placeholder_content", "placeholder_ids"]
    assert "gen_ai.conversation.id, user.id" in found["placeholder_ids"].problem
    assert all(setting in each.fix for each in found.values())


def test_it_says_when_costs_are_estimates_or_come_late_or_not_at_all():
    no_usage = {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}
    assert "estimates" in findings(chat(1, no_usage, session="s", asks="c"))["no_tokens"].problem
    usage = {"openinference.span.kind": "AGENT", "session.id": "s", "llm.token_count.prompt": 900}
    assert "late_usage" in findings(span("query", 1, usage, scope="openinference.instrumentation.claude_agent_sdk"))
    assert list(findings(*(tool(1, session="s") for _ in range(10)))) == ["no_model_calls"]


@pytest.mark.parametrize(
    ("scope", "setting"),
    [
        ("test", "stream_options="),
        ("openinference.instrumentation.langchain", "stream_usage=True"),
        ("openlit.instrumentation.langchain", "stream_usage=True"),
        ("openinference.instrumentation.openai_agents", "ModelSettings(include_usage=True)"),
        ("logfire.openai_agents", "ModelSettings(include_usage=True)"),
        ("openinference.instrumentation.llama_index", "additional_kwargs="),
        ("tripcoil.transcript", "the agent did not save it"),
    ],
)
def test_the_fix_for_missing_usage_is_the_library_s_own(scope, setting):
    attributes = {"gen_ai.operation.name": "chat", "openinference.span.kind": "LLM", "session.id": "s"}
    assert setting in findings(span("OpenAI.achat", 1, attributes, scope=scope))["no_tokens"].fix


def test_content_that_only_the_messages_have_is_not_missing():
    empty = tool(1, {"gen_ai.tool.call.arguments": None}, result=None, session="s", scope="autogen-core")
    assert "OpenAIInstrumentor" in findings(empty)["content_off"].fix
    assert findings(empty, chat(2, session="s", inputs=answered("call_1"))) == {}


def test_it_says_when_tools_are_asked_for_and_the_inputs_that_would_show_their_results_are_hidden():
    assert list(findings(chat(1, session="s", asks="c", inputs="__REDACTED__"))) == ["no_tool_calls"]
    assert findings(chat(1, session="s", asks="c", inputs=[user("Extract the total.")])) == {}


@pytest.mark.parametrize(("scope", "codes"), [("litellm", []), ("app", ["overwritten_spans"])])
def test_it_says_when_litellm_writes_its_calls_over_one_span(scope, codes):
    own = {"litellm.call_id": "146ec59e", "llm.request.type": "completion"}
    assert list(findings(chat(1, own, session="s", inputs=answered("c"), scope=scope))) == codes
