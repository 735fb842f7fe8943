"""Content is read by its shape, whichever library sent it."""

import json

import pytest

from tests.dialects.spans import answered, asking, chat, halts, replayed, span, steps_of, tool
from tripcoil.collector.dialects.messages import answer, message
from tripcoil.detectors.content import call_signature, tool_content
from tripcoil.detectors.step import Kind

FETCH = call_signature("fetch", {"id": 7})
ARGUMENTS = '{"id": 7}'


def fresh_message(n):
    blocks = [{"type": "text", "text": "paid", "id": f"lc_{n}f3a9c{n * 7919:x}"}]
    return {"content": blocks, "tool_call_id": f"call_a1b2c3d{n}", "id": f"lc_{n * 104729:x}", "status": "success"}


def printed(fields):
    return " ".join(f"{key}={value!r}" for key, value in fields.items())


def conventions(arguments, result):
    fields = {"operation.name": "execute_tool", "tool.name": "fetch"}
    fields |= {"tool.call.arguments": arguments, "tool.call.result": result}
    return {f"gen_ai.{key}": value for key, value in fields.items()}


TOOL_SPANS = {
    "@arizeai/openinference-instrumentation-langchain": lambda result: {
        "openinference.span.kind": "TOOL",
        "tool.name": "fetch",
        "input.value": ARGUMENTS,
        "output.value": {"output": {"lc": 1, "type": "constructor", "kwargs": result}},
    },
    "openlit.instrumentation.langchain": lambda result: conventions("{'id': 7}", printed(result)),
    "mlflow.tracing.provider": lambda result: conventions(ARGUMENTS, result),
    "mlflow.tracing.fluent": lambda result: {
        "mlflow.spanType": '"TOOL"',
        "mlflow.spanInputs": ARGUMENTS,
        "mlflow.spanOutputs": result,
    },
    "org.springframework.boot": lambda result: {
        "gen_ai.operation.name": "framework",
        "spring.ai.kind": "tool_call",
        "spring.ai.tool.definition.name": "fetch",
        "spring.ai.tool.call.arguments": ARGUMENTS,
        "spring.ai.tool.call.result": result["content"],
    },
    "a library that does not exist yet": lambda result: {
        "gen_ai.operation.name": "execute_tool",
        "acme.function.name": "fetch",
        "acme.tool_input": {"args": [], "kwargs": {"id": 7}},
        "acme.tool_output": {"content": result["content"], "isError": False},
    },
}


@pytest.mark.parametrize("scope", TOOL_SPANS)
def test_a_loop_that_succeeds_is_halted_though_each_result_has_fresh_ids(scope):
    calls = [
        span("fetch", n + 1, TOOL_SPANS[scope](fresh_message(n)), scope=scope, took=0.1, parent="a") for n in range(40)
    ]
    (step,) = (each for each in steps_of(calls[0]) if each.kind is Kind.TOOL)
    assert step.tool == tool_content("fetch", {"id": 7}, "paid", None)
    assert halts(*(each for n, call in enumerate(calls) for each in (chat(n + 0.8, parent="a"), call)))


@pytest.mark.parametrize(
    "reply",
    [
        {"text": "", "toolCalls": [{"toolCallId": "c", "toolName": "fetch", "args": {"id": 7}}]},
        {
            "replies": [
                {
                    "role": "assistant",
                    "content": [{"tool_call": {"id": "c", "tool_name": "fetch", "arguments": {"id": 7}}}],
                }
            ]
        },
        {
            "replies": [
                "ChatMessage(_role=<ChatRole.ASSISTANT: 'assistant'>, "
                "_content=[ToolCall(tool_name='fetch', arguments={'id': 7}, id='c')])"
            ]
        },
        [
            {
                "choices": [
                    {"message": {"tool_calls": [{"id": "c", "function": {"name": "fetch", "arguments": {"id": 7}}}]}}
                ]
            }
        ],
    ],
)
def test_a_framework_s_own_reply_is_read(reply):
    (request,) = answer(json.dumps(reply)).requests
    assert (request.id, request.name, request.arguments) == ("c", "fetch", {"id": 7})


def test_reasoning_is_kept_apart_from_what_the_model_says():
    said = message({"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, {"text": "Done"}]})
    assert (said.reasoning, said.text) == ("Hm", "Done")


def test_haystack_s_own_spans_are_read_under_any_scope():
    reply = {"role": "assistant", "content": [], "meta": {"model": "gpt-4o", "usage": {"prompt_tokens": 90}}}
    ran = {"haystack.tool.name": "fetch", "haystack.agent.step.tool.input": ARGUMENTS, "haystack.tool.error": True}
    model, called = steps_of(
        span("haystack.agent.step.llm", 1, {"haystack.agent.step.llm.output": {"replies": [reply]}}, parent="step"),
        span("haystack.agent.step.tool", 2, ran, parent="step"),
    )
    assert (model.name, model.input_tokens, called.tool.call, called.failed) == ("gpt-4o", 90, FETCH, True)


def test_the_claude_agent_sdk_s_usage_is_on_its_agent_span():
    usage = {
        "openinference.span.kind": "AGENT",
        "session.id": "s",
        "llm.token_count.prompt": 900,
        "llm.cost.total": 0.5,
    }
    agent = span("ClaudeAgentSDK.query", 9, usage, took=9, scope="openinference.instrumentation.claude_agent_sdk")
    counts = replayed(agent, agent)["s"].counts
    assert (counts.model_calls, counts.input_tokens, counts.cost_usd) == (1, 900, 0.5)


@pytest.mark.parametrize(("calls", "tokens", "counted"), [(3, 1000, 3), (3, None, 3), (0, None, 1)])
def test_openclaw_s_totals_count_only_where_its_calls_have_no_usage(calls, tokens, counted):
    usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": None}
    records = [chat(n + 1, usage, parent="run", scope="openclaw") for n in range(calls)]
    records.append(chat(4, usage | {"gen_ai.usage.input_tokens": 3000}, took=4, parent="message", scope="openclaw"))
    records[-1].name = "openclaw.model.usage"
    for requests in ([records], records):
        (counts,) = (each.counts for each in replayed(*requests).values())
        assert (counts.model_calls, counts.input_tokens, counts.unpriced_calls) == (counted, 3000, 0)
        assert counts.cost_usd == pytest.approx(3000 * 0.15e-6)


@pytest.mark.parametrize("together", [True, False])
def test_openlit_s_node_around_a_model_call_does_not_hide_its_price(together):
    names = {"gen_ai.operation.name": "invoke_agent", "session.id": "s"}
    node = span("invoke_agent model", 1.01, names, id="node", took=0.6, scope="openlit.instrumentation.langgraph")
    own = chat(1, session="s", parent="node", scope="openlit.instrumentation.langchain")
    counts = replayed(*([[own, node]] if together else [node, own]))["s"].counts
    assert (counts.model_calls, counts.unpriced_calls) == (1, 0)
    assert counts.cost_usd == pytest.approx(1000 * 0.15e-6 + 100 * 0.6e-6)


@pytest.mark.parametrize("node_first", [True, False])
def test_openlit_s_node_and_the_call_within_it_count_once_however_late_the_node_ends(node_first):
    """In a stream, the call's span is not the node's child."""
    names, scope = {"gen_ai.operation.name": "invoke_agent", "session.id": "s"}, "openlit.instrumentation."
    nodes = [span("invoke_agent model", at + 0.8, names, took=1.5, scope=scope + "langgraph") for at in (1, 3, 5)]
    calls = [chat(at, session="s", scope=scope + "langchain") for at in (1, 3)]
    counts = replayed(*([nodes, calls] if node_first else [calls, nodes]))["s"].counts
    assert (counts.model_calls, counts.input_tokens, counts.unpriced_calls) == (3, 2000, 1)


def test_a_root_span_that_comes_alone_names_the_session_of_its_trace():
    root = span("spring_ai chat_client", 3, {"spring.ai.kind": "chat_client", "session.id": "s"}, id="root")
    assert list(replayed(chat(1, parent="root"), tool(2, parent="root"), root)) == ["s"]


def test_a_result_recorded_under_another_id_than_its_call_is_matched_by_its_place():
    """OpenLLMetry gives a call in the Responses API its item's id, and the result its `call_id`."""
    rebuilt, _ = steps_of(chat(1, inputs=[asking("fc_5aed32bb"), answered("call_a49a1c3d")[1]]))
    assert (rebuilt.kind, rebuilt.tool.call) == (Kind.TOOL, FETCH)


@pytest.mark.parametrize(("reason", "asked"), [("tool_calls", None), ("stop", ())])
def test_a_reply_that_leaves_out_its_tool_calls_is_no_answer(reason, asked):
    reply = {"gen_ai.output.messages": [{"role": "assistant", "parts": []}], "gen_ai.response.finish_reasons": [reason]}
    assert steps_of(chat(1, reply))[0].asked == asked


def test_a_result_may_be_the_text_parts_of_a_tool_s_message():
    """As LiteLLM records it."""
    result = {"role": "tool", "parts": [{"type": "text", "content": "found"}], "tool_call_id": "c"}
    rebuilt, _ = steps_of(chat(1, inputs=[asking("c"), result]))
    assert rebuilt.tool == steps_of(chat(1, inputs=answered("c")))[0].tool
