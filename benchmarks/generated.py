"""Two kinds of made-up traffic, for a clone with no traces at hand. Their text is the standard library's source."""

import json
import random
import sysconfig
from functools import cache
from itertools import count
from pathlib import Path

from tripcoil.collector.records import Span

STUCK_ONE_IN = 10
MODEL = "gpt-4o-mini"


def small_spans():
    """The GenAI conventions, with each message sent once."""
    for number in count():
        run = _Run(number, "gen_ai.conversation.id", "benchmark")
        for call_id, said, tool, arguments, result, failed in run.turns(60):
            asked = {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}
            answer = {"role": "assistant", "parts": [{"type": "text", "content": said}, asked]}
            model = {"operation.name": "chat", "request.model": MODEL, "output.messages": json.dumps([answer])}
            run.add("gen_ai.", model | {"usage.input_tokens": 900, "usage.output_tokens": 40})
            call = {"operation.name": "execute_tool", "tool.name": tool, "tool.call.id": call_id}
            call |= {"tool.call.arguments": json.dumps(arguments), "tool.call.result": result}
            run.add("gen_ai.", call, failed)
        yield run.spans


def large_spans():
    """OpenInference, where each model call repeats the transcript twice: whole, and as one attribute a field."""
    for number in count():
        run = _Run(number, "session.id", "openinference.instrumentation.openai")
        messages = [{"role": "system", "content": run.text(12)}, {"role": "user", "content": run.text(2)}]
        for call_id, said, tool, arguments, result, failed in run.turns(10):
            asked = {"id": call_id, "function": {"name": tool, "arguments": json.dumps(arguments)}}
            answer = {"role": "assistant", "content": said, "tool_calls": [asked]}
            model = {
                "openinference.span.kind": "LLM",
                "input.value": json.dumps({"model": MODEL, "messages": messages}),
                "output.value": json.dumps({"id": f"reply-{call_id}", "choices": [{"message": answer}]}),
            }
            fields = {"model_name": MODEL, "token_count": {"prompt": 900, "completion": 40}}
            run.add("", model | _flat("llm", fields | {"input_messages": messages, "output_messages": [answer]}))
            call = {"openinference.span.kind": "TOOL", "tool.name": tool, "tool.id": call_id}
            run.add("", call | {"input.value": json.dumps(arguments), "output.value": result}, failed)
            messages += [answer, {"role": "tool", "tool_call_id": call_id, "content": result}]
        yield run.spans


class _Run:
    def __init__(self, number, session_key, scope):
        self.spans = []
        self._random, self._stuck, self._scope = random.Random(number), number % STUCK_ONE_IN == 1, scope
        self._trace, self._root, self._session = self._id(16), self._id(8), {session_key: f"run-{self._id(8)}"}

    def text(self, lines):
        first = self._random.randrange(len(_source()) - lines)
        return "\n".join(_source()[first : first + lines])

    def turns(self, most):
        """A stuck run ends by making one failing call six times."""
        for _ in range(self._random.randint(2, most)):
            tool, parameter = self._random.choice([("read_file", "path"), ("search", "query"), ("run", "command")])
            result = self.text(self._random.choice([1, 2, 5, 15, 60]))
            yield f"call_{self._id(8)}", self.text(2), tool, {parameter: self.text(1).strip()}, result, False
        for _ in range(6 * self._stuck):
            yield f"call_{self._id(8)}", "Once more.", "fetch", {"id": "INV-7"}, "Error: no such invoice", True

    def add(self, prefix, values, failed=False):
        attributes, start = self._session | {prefix + key: value for key, value in values.items()}, len(self.spans) + 1
        names = self._trace, self._id(8), self._root, "step"
        self.spans.append(Span(*names, start, start + 0.9, attributes, {"service.name": "agent"}, self._scope, failed))

    def _id(self, size):
        return self._random.randbytes(size).hex()


def _flat(key, value):
    if isinstance(value, dict):
        return {name: leaf for part, each in value.items() for name, leaf in _flat(f"{key}.{part}", each).items()}
    if isinstance(value, list):
        item = key.rpartition(".")[2].removeprefix("input_").removeprefix("output_").removesuffix("s")
        return _flat(key, {f"{position}.{item}": each for position, each in enumerate(value)})
    return {key: value}


@cache
def _source():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [line for file in files for line in file.read_text("utf-8").splitlines() if len(line.strip()) > 15]
