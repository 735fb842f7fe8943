"""One made-up run, as each tool saves it: a prompt, then one command that fails again and again."""

import json
from datetime import UTC, datetime
from hashlib import sha256

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import Policy
from tripcoil.tuning.sources import FileSource, replay_under

START = 1_780_000_000
ROUNDS = 6
MODEL, ARGUMENTS, ERROR = "gpt-4o-mini", {"command": "make test"}, "make: no rule to make target 'test'"
POLICY = Policy(loops=LoopSettings(embeddings=None))


def replayed(*paths):
    (replay,) = replay_under(FileSource(paths), [POLICY])
    return {each.session: replay.history.report(each) for each in replay.history.summaries()}


def totals(report):
    halts = [each for each in report["commands"] if each.action.halts]
    counts = [report[key] for key in ("model_calls", "tool_calls", "input_tokens", "output_tokens")]
    return *counts, halts[0].rule if halts else None


LOOPED = ROUNDS, ROUNDS, 1000 * ROUNDS, 20 * ROUNDS, "repeat"


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lines(records))
    return path


def iso(second):
    return datetime.fromtimestamp(START + second, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def random_id(*parts, digits=32):
    return sha256(repr(parts).encode()).hexdigest()[:digits]


def claude_code(session="s1", rounds=ROUNDS, seed="", between=(), at=0, **fields):
    def record(kind, second, message, **more):
        ids = {"uuid": random_id(seed, kind, second, message), "sessionId": session}
        return {"type": kind, "timestamp": iso(at + second), "message": message, **ids, **fields, **more}

    yield record("user", 0, {"role": "user", "content": "Make the tests pass."})
    for n in range(rounds):
        call = {"type": "tool_use", "id": f"toolu_{random_id(seed, n)}", "name": "Bash", "input": ARGUMENTS}
        for block, output in [({"type": "thinking", "thinking": "Once more."}, 1), (call, 20)]:
            usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": output}
            reply = {
                "id": f"msg_{random_id(seed, n)}",
                "model": "claude-sonnet-4-5",
                "content": [block],
                "usage": usage,
            }
            yield record("assistant", 10 * n + 4, reply)
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": ERROR, "is_error": True}
        yield record("user", 10 * n + 10, {"role": "user", "content": [result]})
        for text, flags in between:
            yield record("user", 10 * n + 10, {"role": "user", "content": text}, **flags)


def codex(session="s1", usage_first=False, at=0, **meta):
    def record(second, kind, /, **payload):
        return {"timestamp": iso(at + second), "type": kind, "payload": payload}

    def said(second, text):
        return record(second, "response_item", type="message", role="user", content=[{"text": text}])

    yield record(0, "session_meta", id=session, **meta)
    yield record(0, "turn_context", model=MODEL)
    yield said(0, "Make the tests pass.")
    for n in range(ROUNDS):
        id, output = f"call_{random_id(session, n)}", f"Chunk ID: {n}\nProcess exited with code 2\nOutput:\n{ERROR}"
        info = {
            "total_token_usage": {"input_tokens": 1000 * (n + 1), "output_tokens": 20 * (n + 1)},
            "last_token_usage": {"input_tokens": 1000, "output_tokens": 20},
        }
        call = {"name": "exec_command", "arguments": json.dumps(ARGUMENTS), "call_id": id}
        usage = [record(10 * n + 4, "event_msg", type="token_count", info=info)] * 2
        items = [
            record(10 * n + 4, "response_item", type="reasoning"),
            record(10 * n + 4, "response_item", type="function_call", **call),
            record(10 * n + 9, "response_item", type="function_call_output", call_id=id, output=output),
        ]
        yield from usage + items if usage_first else items + usage
        yield said(10 * n + 9, "<environment_context>\n<cwd>/app</cwd>\n</environment_context>")


def gemini_messages(seed=""):
    yield {"id": "u", "timestamp": iso(0), "type": "user", "content": "Make the tests pass."}
    for n in range(ROUNDS):
        response = {"output": f"Output: {ERROR}\nExit Code: 2\nProcess Group PGID: {n}"}
        call = {"id": f"c{n}", "name": "run_shell_command", "args": ARGUMENTS, "status": "success"}
        call |= {"timestamp": iso(10 * n + 9), "result": [{"functionResponse": {"response": response}}]}
        tokens = {"input": 1000, "output": 15, "thoughts": 5, "cached": 0, "total": 1020}
        reply = {"id": random_id(seed, n), "timestamp": iso(10 * n + 4), "type": "gemini", "content": ""}
        yield reply | {"model": "gemini-2.5-pro", "tokens": tokens, "toolCalls": [call]}


def gemini_log(session="s1", **header):
    yield {"sessionId": session, "projectHash": "p", "startTime": iso(0), **header}
    for message in gemini_messages(session):
        yield from [message | {"toolCalls": [], "tokens": None}, {"$set": {"lastUpdated": iso(1)}}, message]
    yield {"$set": {"messages": list(gemini_messages(session))}}


def atif(timed=True, **fields):
    steps = [{"source": "user", "message": "Make the tests pass."}]
    for _ in range(ROUNDS):
        step = {"source": "agent", "message": "", "metrics": {"prompt_tokens": 1000, "completion_tokens": 20}}
        step["tool_calls"] = [{"tool_call_id": "call_0", "function_name": "bash", "arguments": ARGUMENTS}]
        steps.append(step | {"observation": {"results": [{"content": f"Error: {ERROR}"}]}})
    steps = [{"step_id": n + 1, "timestamp": iso(10 * n) if timed else None, **each} for n, each in enumerate(steps)]
    agent = {"name": "builder", "model_name": MODEL}
    return {"schema_version": "ATIF-v1.7", "session_id": "s1", "agent": agent, "steps": steps, **fields}


TRACE, ROOT = "0" + random_id("trace", digits=31), random_id("root", digits=16)


def spans():
    """The newest first, as backends list them: id, whether it is a tool's, start and end."""
    for n in reversed(range(2 * ROUNDS)):
        yield random_id(n, digits=16), bool(n % 2), 5 * n + 1, 5 * n + 4


def langfuse_rows(**fields):
    for id, is_tool, start, end in spans():
        row = {"id": id, "traceId": TRACE, "parentObservationId": ROOT, "startTime": iso(start), "endTime": iso(end)}
        row |= {"type": "TOOL" if is_tool else "GENERATION", "name": "bash" if is_tool else "chat", "model": MODEL}
        row |= {"input": ARGUMENTS if is_tool else None, "statusMessage": ERROR if is_tool else None}
        usage = {} if is_tool else {"input": 400, "input_cache_read": 600, "output": 20}
        yield row | {"level": "ERROR" if is_tool else "DEFAULT", "usageDetails": usage, **fields}


def langsmith_runs():
    for id, is_tool, start, end in spans():
        run = {"id": id, "trace_id": TRACE, "parent_run_id": ROOT, "session_id": "the-project"}
        run |= {"start_time": iso(start)[:-1], "end_time": iso(end)[:-1], "name": "bash" if is_tool else "chat"}
        run |= {"extra": {"metadata": {"thread_id": "s1", "ls_model_name": MODEL}}}
        run |= {"run_type": "tool" if is_tool else "llm", "error": ERROR if is_tool else None}
        tokens = {"prompt_tokens": 0 if is_tool else 1000, "completion_tokens": 0 if is_tool else 20}
        yield run | {"inputs": {"input": repr(ARGUMENTS)} if is_tool else {}, **tokens}


def phoenix_spans():
    for id, is_tool, start, end in spans():
        tool = {"tool.name": "bash", "input.value": json.dumps(ARGUMENTS)}
        model = {"llm.model_name": MODEL, "llm.token_count.prompt": 1000, "llm.token_count.completion": 20}
        span = {"name": "x", "context": {"trace_id": TRACE, "span_id": id}, "parent_id": ROOT}
        span |= {"start_time": iso(start), "end_time": iso(end), "span_kind": "TOOL" if is_tool else "LLM"}
        span |= {"status_code": "ERROR" if is_tool else "OK", "status_message": ERROR if is_tool else ""}
        yield span | {"attributes": {"session.id": "s1", **(tool if is_tool else model)}}


def _conventions(is_tool):
    tool = {"gen_ai.tool.name": "bash", "gen_ai.tool.call.arguments": json.dumps(ARGUMENTS)}
    model = {"gen_ai.request.model": MODEL, "gen_ai.usage.input_tokens": "1000", "gen_ai.usage.output_tokens": "20"}
    operation = "execute_tool" if is_tool else "chat"
    return {"gen_ai.conversation.id": "s1", "gen_ai.operation.name": operation, **(tool if is_tool else model)}


def jaeger_trace():
    found, trace = [], TRACE.lstrip("0")
    for id, is_tool, start, end in spans():
        tags = _conventions(is_tool) | ({"error": True, "otel.status_description": ERROR} if is_tool else {})
        span = {"traceID": trace, "spanID": id, "operationName": "x", "processID": "p1"}
        span |= {"startTime": (START + start) * 10**6, "duration": (end - start) * 10**6}
        span |= {"references": [{"refType": "CHILD_OF", "traceID": trace, "spanID": ROOT}]}
        found.append(span | {"tags": [{"key": key, "value": value} for key, value in tags.items()]})
    return {"traceID": trace, "spans": found, "processes": {"p1": {"serviceName": "builder", "tags": []}}}


def otlp_spans():
    for id, is_tool, start, end in spans():
        pairs = [{"key": key, "value": {"stringValue": value}} for key, value in _conventions(is_tool).items()]
        span = {"traceId": TRACE, "spanId": id, "parentSpanId": ROOT, "name": "x", "attributes": pairs}
        span |= {"startTimeUnixNano": str((START + start) * 10**9), "endTimeUnixNano": str((START + end) * 10**9)}
        yield span | {"status": {"code": "STATUS_CODE_ERROR", "message": ERROR} if is_tool else {}}
