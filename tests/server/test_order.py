"""A verdict is the same however spans are batched and routed, and whatever each host's clock says."""

import json
import random
import time
from itertools import count, product

import pytest

from tests.support.parts import eventually
from tests.support.servers import HOSTS, serving
from tests.support.traffic import _attributes, unique, words

HALTS = ("block", "pause", "stop")
SKEWS = (0, 0.3, -0.3, 4, -4, 30, -30, 100, -100)
POLICY = "{loops: {embeddings: null}, workflows: {agent: {budgets: {wall_clock: 60s}}}}"
MISSING = "FileNotFoundError: no such file"


class Agent:
    """Model spans come from one host and tool spans from another. `named` are the kinds that name the conversation."""

    def __init__(self, skew=0, named=("model",), trace_per_round=False, transcripts=False):
        self.session, self.skew, self.named, self.trace_per_round = unique(), skew, named, trace_per_round
        self.transcripts, self.messages = transcripts, []
        self.now, self.spans, self.calls, self.ids = time.time(), [], [], count(1)
        self.trace, self.root, self.prompt = random.randbytes(16).hex(), random.randbytes(8).hex(), "Please see to it."

    def round(self, *calls, overlapping=False):
        """One model call, and the (tool, arguments, result) calls that it asks for."""
        if self.trace_per_round:
            self.trace = random.randbytes(16).hex()
        ids = [unique("call_x9") for _ in calls]
        parts = [
            {"type": "tool_call", "id": id, "name": call[0], "arguments": call[1]}
            for id, call in zip(ids, calls, strict=True)
        ]
        said = [{"role": "assistant", "parts": parts or [{"type": "text", "content": words(9)}]}]
        model = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(said)}
        self.messages += [{"role": "user", "content": self.prompt}] if self.prompt else []
        if self.prompt or self.transcripts:
            model["gen_ai.input.messages"] = json.dumps(self.messages)
        self.prompt, self.messages = None, self.messages + said
        self.span("model", 0.05, model | {"gen_ai.request.model": "gpt-4o-mini", "gen_ai.usage.input_tokens": 9})
        for id, (name, arguments, result) in zip(ids, calls, strict=True):
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": id}
            content = {"gen_ai.tool.call.arguments": json.dumps(arguments), "gen_ai.tool.call.result": result}
            self.span("tool", 0.01, tool | content, result if "Error" in result else None)
            self.calls.append(id)
            self.messages.append(
                {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": result}]}
            )
            self.now -= 0.009 * overlapping
        self.now += 0.009 * overlapping

    def span(self, kind, seconds, attributes, error=None):
        start, self.now = self.now + (self.skew if kind == "model" else 0), self.now + seconds + 0.0001
        span = {
            "traceId": self.trace,
            "spanId": f"{next(self.ids):016x}",
            "parentSpanId": self.root,
            "name": kind,
            "startTimeUnixNano": str(int(start * 1e9)),
            "endTimeUnixNano": str(int((start + seconds) * 1e9)),
            "attributes": _attributes(
                attributes | {"gen_ai.conversation.id": self.session if kind in self.named else ""}
            ),
            "status": {"code": 2, "message": error} if error else {},
        }
        self.spans.append(span)


def request_of(spans):
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": _attributes({"service.name": "agent", "host.name": host})},
                "scopeSpans": [{"spans": [span for span in spans if span["name"] == host]}],
            }
            for host in ("model", "tool")
        ]
    }


def one_by_one(spans, rng=None):
    return [[span] for span in spans]


def in_batches(spans, rng):
    size = rng.randint(2, len(spans))
    return [spans[at : at + size] for at in range(0, len(spans), size)]


def by_two_exporters(spans, rng):
    """Each host sends its own spans in order, and waits as long as it likes."""
    queues = [[span for span in spans if span["name"] == host] for host in ("model", "tool")]
    requests = []
    while any(queues):
        queue, size = rng.choice([each for each in queues if each]), rng.choice([1, 2, 3, 50])
        requests.append(queue[:size])
        del queue[:size]
    return requests


def models_first(spans, rng=None):
    return [[span for span in spans if span["name"] == host] for host in ("model", "tool")]


def tools_first(spans, rng=None):
    return models_first(spans)[::-1]


# A story returns the number of the tool call that must draw the first halt, or None.
def one_call_fails(agent):
    for _ in range(5):
        agent.round(("read", {"path": "a.txt"}, MISSING))
    return 3


def work_and_then_one_call_fails(agent):
    for _ in range(4):
        agent.round(("search", {"for": words(2)}, words(12)))
    return 4 + one_call_fails(agent)


def two_calls_alternate(agent):
    answers = words(20), words(20)
    for _ in range(5):
        agent.round(("status", {"of": "left"}, answers[0]))
        agent.round(("inspect", {"at": "right"}, answers[1]))
    return 6


def one_answer_again_and_again(agent):
    answer = words(40)
    for _ in range(8):
        agent.round(("describe", {"table": "orders"}, answer))
    return 5


def copies_of_a_failing_call_at_once(agent):
    agent.round(*[("read", {"path": "a.txt"}, MISSING)] * 5, overlapping=True)
    agent.round(("search", {"for": "a.txt"}, words(12)))
    agent.round()


def one_mistake_across_parallel_calls(agent):
    agent.round(*[("read", {"path": words(1)}, MISSING) for _ in range(8)], overlapping=True)
    agent.round(("search", {"for": "files"}, words(12)))
    agent.round()


def edits_between_failing_tests(agent):
    for _ in range(5):
        agent.round(("edit_file", {"path": "a.py", "text": words(9)}, "ok"))
        agent.round(("run_tests", {}, "AssertionError: 1 test failed"))


def research(agent):
    for _ in range(9):
        agent.round(("search", {"for": words(2)}, words(12)))
    agent.round()


STORIES = [
    one_call_fails,
    work_and_then_one_call_fails,
    two_calls_alternate,
    one_answer_again_and_again,
    copies_of_a_failing_call_at_once,
    one_mistake_across_parallel_calls,
    edits_between_failing_tests,
    research,
]


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("order"), host=request.param, policy=POLICY) as server:
        yield server


def send(server, requests):
    for spans in requests:
        server.export(request_of(spans))


def first_halt(server, agent):
    def counted():
        report = server.session(agent.session)
        return report and report["model_calls"] + report["tool_calls"] == len(agent.spans) and report

    halts = [each for each in eventually(counted)["commands"] if each["action"] in HALTS]
    assert not any(each["shadow"] for each in halts)
    return min((agent.calls.index(each["call_id"]) + 1 for each in halts), default=None)


def test_model_spans_that_skip_the_linker_do_not_hide_a_loop(server):
    agents = [Agent() for _ in range(2)]
    for agent in agents:
        one_call_fails(agent)
        send(server, one_by_one(agent.spans))
    assert [first_halt(server, agent) for agent in agents] == [3] * 2


def test_the_same_call_draws_the_first_halt(server):
    rng, agents, expected = random.Random(0), {}, {}
    for story, skew in [(story, skew) for story in STORIES for skew in rng.sample(SKEWS, 3)]:
        named = rng.choice([("model",), ("model",), ("tool",), ("model", "tool")])
        agent = Agent(skew, named, transcripts=rng.random() < 0.5)
        batching = rng.choice([one_by_one, in_batches, by_two_exporters, models_first, tools_first])
        case = story.__name__, skew, named, agent.transcripts, batching.__name__
        agents[case], expected[case] = agent, story(agent)
        send(server, batching(agent.spans, rng))
    assert {case: first_halt(server, agent) for case, agent in agents.items()} == expected


def test_rounds_that_are_traces_of_their_own_may_take_any_partition(server):
    stuck = {}
    for story, skew in product([one_call_fails, edits_between_failing_tests, research], (30, -30)):
        agent = Agent(skew, trace_per_round=True)
        stuck[agent] = bool(story(agent))
        send(server, one_by_one(agent.spans))
    assert {agent: bool(first_halt(server, agent)) for agent in stuck} == stuck


@pytest.mark.slow
def test_exporters_that_are_seconds_apart_and_a_span_that_is_lost(server):
    earlier, healthy, stuck, lossy = agents = [Agent(named=("model", "tool")) for _ in range(4)]
    research(earlier)
    send(server, one_by_one(earlier.spans))
    assert first_halt(server, earlier) is None
    healthy.round(*[(f"read_{name}", {"path": name}, MISSING) for name in "abcdefgh"])
    research(healthy)
    expected = [None, None, work_and_then_one_call_fails(stuck), work_and_then_one_call_fails(lossy)]
    del lossy.spans[3]
    tools, models = zip(*(tools_first(agent.spans) for agent in agents[1:]), strict=True)
    send(server, tools)
    time.sleep(3)
    send(server, models)
    eventually(lambda: server.session(lossy.session)["commands"])
    assert [first_halt(server, agent) for agent in agents] == expected


@pytest.mark.parametrize("skew", [100, -100])
def test_skew_is_not_charged_to_a_time_limit(server, skew):
    agent = Agent(skew)
    research(agent)
    send(server, one_by_one(agent.spans))
    assert first_halt(server, agent) is None
    agent.prompt, agent.trace = "And the rest.", random.randbytes(16).hex()
    agent.round(("search", {"for": words(2)}, words(12)))
    agent.now += 70
    agent.round()
    server.export(request_of(agent.spans[-3:]))
    assert eventually(lambda: server.session(agent.session)["commands"])[0]["rule"] == "budget.wall_clock"
