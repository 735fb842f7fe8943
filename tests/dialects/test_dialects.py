"""The traps of dialects for which no recorded traces are needed."""

import pytest

from tests.dialects.spans import event, sessions, span, steps_of, tool, totals
from tripcoil.collector.dialects.messages import answer, message
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.step import Kind

FETCH = call_signature("fetch", {"id": 7})
CLAUDE = "com.anthropic.claude_code."
OPENINFERENCE = "openinference.instrumentation."


@pytest.mark.parametrize(
    "response",
    [
        {
            "choices": [
                {"message": {"tool_calls": [{"id": "c", "function": {"name": "fetch", "arguments": {"id": 7}}}]}}
            ]
        },
        {
            "output": [
                {"type": "reasoning"},
                {"type": "function_call", "call_id": "c", "name": "fetch", "arguments": {"id": 7}},
            ]
        },
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "fetch", "input": {"id": 7}}]},
        {"candidates": [{"content": {"parts": [{"functionCall": {"id": "c", "name": "fetch", "args": {"id": 7}}}]}}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "fetch", "input": {"id": 7}}}]},
    ],
)
def test_each_provider_s_tool_call_is_read(response):
    (request,) = answer(response).requests
    assert (request.id, request.name, request.arguments) == ("c", "fetch", {"id": 7})


def test_a_result_in_the_user_s_role_is_a_result():
    found = message({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "is_error": True}]})
    assert [(result.id, result.failed) for result in found.results] == [("c", True)]


def test_adk_s_empty_objects_mean_that_content_is_off():
    hidden = {"gen_ai.tool.call.arguments": None, "gcp.vertex.agent.tool_call_args": "{}"}
    (step,) = steps_of(
        tool(1, hidden | {"gcp.vertex.agent.tool_response": "{}"}, result=None, scope="gcp.vertex.agent")
    )
    assert step.tool.call == ""


def test_redacted_arguments_are_unknown():
    hidden = {"openinference.span.kind": "TOOL", "tool.name": "fetch", "input.value": "__REDACTED__"}
    assert steps_of(span("fetch", 1, hidden))[0].tool.call == ""


def test_llamaindex_prepares_a_call_in_a_span_of_the_same_kind():
    names = ("OpenAI._prepare_chat_with_tools", "OpenAI.astream_chat")
    kind, scope = {"openinference.span.kind": "LLM"}, OPENINFERENCE + "llama_index"
    spans = [span(name, 1, kind, parent="step", scope=scope) for name in names]
    assert [step.span_id for step in steps_of(*spans)] == [spans[1].span_id]


def test_langfuse_counts_cached_tokens_apart_and_wraps_arguments():
    def observed(kind, **fields):
        values = {f"langfuse.observation.{key}": value for key, value in {"type": kind, **fields}.items()}
        return span("fetch", 1, values, scope="langfuse-sdk")

    model, called = steps_of(
        observed("generation", usage_details={"input": 140, "output": 8, "total": 276, "input_cache_read": 128}),
        observed("tool", input={"args": [], "kwargs": {"id": 7}}, level="ERROR"),
    )
    assert (model.input_tokens, model.cached_tokens, model.output_tokens) == (268, 128, 8)
    assert (called.tool.call, called.failed) == (FETCH, True)


def test_an_mcp_span_under_a_framework_s_is_the_same_call():
    client = tool(1, {"mcp.method.name": "tools/call"}, parent="outer", scope="mcp")
    assert len(steps_of(client, tool(1.1, id="outer", parent="agent", scope="pydantic-ai"))) == 1


@pytest.mark.parametrize("request_id", ["req_1", ""])
def test_claude_code_s_events_and_spans_count_once(request_id):
    session = {"session.id": "s"}
    model = session | {"request_id": request_id, "input_tokens": "10", "cache_read_tokens": 90, "output_tokens": 5}
    called = session | {"tool_name": "fetch", "tool_use_id": "toolu_1", "tool_input": '{"id": 7}', "success": "false"}
    events = [
        event("api_request", 1, model | {"duration_ms": 499}, scope=CLAUDE + "events"),
        event("tool_result", 2, called, scope=CLAUDE + "events"),
    ]
    spans = [
        span("claude_code.llm_request", 1.001, model, scope=CLAUDE + "tracing"),
        span("claude_code.tool", 2, called, scope=CLAUDE + "tracing"),
    ]
    for requests in ([events, events], [spans], [events, spans], [spans, events]):
        assert totals(sessions(*requests)["s"]) == (1, 1, 100)
    assert (steps_of(*events)[1].tool.call, steps_of(*events)[1].failed) == (FETCH, True)


def test_gemini_cli_bills_thoughts_as_output():
    usage = {"session.id": "s", "input_token_count": 100, "output_token_count": 5, "thoughts_token_count": 20}
    (step,) = steps_of(event("gemini_cli.api_response", 1, usage, scope="gemini-cli"))
    assert (step.kind, step.session, step.output_tokens) == (Kind.MODEL, "s", 25)


def test_codex_hides_a_failure_behind_a_fresh_header():
    def ran(at, chunk):
        output = f"Chunk ID: {chunk}\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\nno such file"
        values = {"event.name": "codex.tool_result", "tool_name": "shell", "success": "true", "output": output}
        return event("event otel/src/tool_result.rs:54", at, values, scope="codex_otel")

    streamed = event("codex.sse_event", 3, {"event.kind": "response.completed"}, scope="codex_otel")
    one, other = steps_of(ran(1, "e6b4dz"), ran(2, "575880"), streamed)
    assert one.failed
    assert one.tool == other.tool
