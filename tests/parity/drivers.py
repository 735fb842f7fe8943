"""Each driver plays a script through a public interface, and says what came of it."""

import contextlib
import contextvars
import hashlib
import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import tripcoil
from tests.parity.script import MODEL, Outcome
from tests.support.parts import eventually
from tests.support.servers import replay

TOTALS = ("model_calls", "tool_calls", "input_tokens", "output_tokens", "cost_usd")
HALTS = ("block", "pause", "stop")


def entry(number, rule, action, shadow):
    return number, rule, f"({action})" if shadow else str(action)


def is_triggered(rule, action):
    """An operator's commands and releases are judged by their effect on later calls."""
    return action != "release" and not rule.startswith("override.")


class ToolError(Exception):
    pass


_BODY = contextvars.ContextVar("body")


def _tool(**arguments):
    """One function for every call, since a Guard takes two closures for two tools."""
    return _BODY.get()(**arguments)


class GuardDriver:
    """A Guard with no server, on a clock that the story moves."""

    def __init__(self, policy_file):
        self._guard = tripcoil.Guard(policy=policy_file)

    def play(self, script):
        self._seen, self._clock = 0, script.events[0].start
        with self._guard.testing() as self._test:
            return self._play_turns(script)

    def _play_turns(self, script):
        self._outcome, self._script = Outcome(refused={}), script
        for prompt, groups in script.turns():
            self._move_to(groups[0][0].start)
            with self._guard.session(script.name, workflow=script.workflow, agent="main", prompt=prompt) as turn:
                self._agents = {"main": (turn, contextvars.copy_context())}
                for group in groups:
                    self._play(group)
        return self._outcome

    def _play(self, group):
        event = group[0]
        self._move_to(event.start)
        if event.kind == "override":
            self._override(event)
        elif event.kind == "end":
            if event.agent != "main":
                agent, context = self._agent(event)
                context.run(agent.__exit__, None, None, None)
                del self._agents[event.agent]
        elif len(group) == 1:
            self._agent(event)[1].run(self._call, event, lambda: None)
        else:
            self._call_together(group)
        self._collect(group[-1])

    def _override(self, event):
        target = {"approval": self._approval} if event.name == "approve" else {"session": self._script.name}
        self._guard.override(event.name, **target, **event.arguments)

    def _call_together(self, group):
        """Each call is admitted or refused, in order, before any of them returns."""
        with ThreadPoolExecutor(len(group)) as threads:
            calls = []
            for event in group:
                decided, go_on = threading.Event(), threading.Event()
                context = self._agent(event)[1].copy()
                call = threads.submit(context.run, self._call, event, lambda a=decided, b=go_on: (a.set(), b.wait(10)))
                call.add_done_callback(lambda _, decided=decided: decided.set())
                assert decided.wait(10)
                self._collect(event)
                calls.append((event, go_on, call))
            for event, go_on, call in calls:
                go_on.set()
                call.result()
                self._collect(event)

    def _call(self, event, in_flight):
        ran = []

        def run(**arguments):
            ran.append(in_flight())
            self._move_to(event.end)
            if event.failed:
                raise ToolError(event.result)
            return event.result

        try:
            if event.kind == "tool":
                with contextlib.suppress(ToolError):
                    _BODY.set(run)
                    self._guard.tool(_tool, name=event.name)(**event.arguments)
            else:
                usage = dict(zip(("input_tokens", "output_tokens"), event.tokens, strict=True))
                with self._agent(event)[0].model_call(MODEL, **usage) as call:
                    call.record(text=run(), tools=event.asked, **usage)
        except tripcoil.Tripped as refusal:
            self._outcome.refused[event.number] = refusal.command.rule
            self._approval = getattr(refusal, "approval", None)
        else:
            if not ran:
                self._outcome.refused[event.number] = "the first result"

    def _agent(self, event):
        if event.agent not in self._agents:
            turn, context = self._agents["main"]
            self._agents[event.agent] = agent, context = turn.agent(event.agent_name), context.copy()
            context.run(agent.__enter__)
        return self._agents[event.agent]

    def _move_to(self, moment):
        self._test.advance(max(0.0, moment - self._clock))
        self._clock = max(moment, self._clock)

    def _collect(self, event):
        new, self._seen = self._test.commands[self._seen :], len(self._test.commands)
        self._outcome.commands += [
            entry(event.number, each.rule, each.action, each.shadow)
            for each in new
            if is_triggered(each.rule, each.action)
        ]


class ConnectedGuardDriver(GuardDriver):
    """A Guard with a server and no tracing. Commands and totals are the server's, which knows no call's number."""

    def __init__(self, server):
        self._server = server

    def play(self, script):
        with tripcoil.Guard(self._server.control) as self._guard:  # closing it sends its last steps
            refused = self._play_turns(script).refused
        return outcome_of(self._server.session(script.name), refused)

    def _override(self, event):
        override(self._server, self._script, event)

    def _move_to(self, moment):
        pass

    def _collect(self, event):
        pass


class CheckDriver:
    """An agent that asks `/v1/check` before each call, obeys, and sends `/v1/report` after it."""

    def __init__(self, server, clock=None):
        self._server, self._clock = server, clock

    def play(self, script):
        refused, answered = {}, {}
        # Calls that claim more time than they took would seem to run in parallel.
        timed = bool(self._clock) or script.workflow != "loops"
        shift = self._clock and self._clock.now() - script.events[0].start
        connection = http.client.HTTPConnection(self._server.control.removeprefix("http://"), timeout=30)

        def post(path, event, **fields):
            if self._clock:
                self._clock.move_to(shift + (event.end if "seconds" in fields else event.start))
            about = {"session": script.name, "workflow": script.workflow, "obey": True, "agent": event.agent_name}
            connection.request("POST", path, json.dumps(about | {"agent_id": f"{event.turn}/{event.agent}"} | fields))
            response = connection.getresponse()
            answer = json.load(response)
            assert response.status == 200, answer
            return answer

        with contextlib.closing(connection):
            for prompt, groups in script.turns():
                if prompt is not None:
                    post("/v1/report", groups[0][0], prompt=prompt)
                for group in groups:
                    if group[0].kind == "override":
                        override(self._server, script, group[0])
                    elif group[0].kind == "end":
                        post("/v1/report", group[0], **{"done" if group[0].agent == "main" else "agent_done": True})
                    else:
                        answers = [post("/v1/check", event, **self._question(event)) for event in group]
                        for event, answer in zip(group, answers, strict=True):
                            if answer["action"] in HALTS:
                                refused[event.number] = answer["command"]["rule"]
                                answered.setdefault(answer["command"]["id"], event.number)
                            else:
                                post("/v1/report", event, **self._report(event, answer, timed))
        return outcome_of(self._server.session(script.name), refused, answered)

    def _question(self, event):
        if event.kind == "tool":
            return {"call_id": call_id(event), "tool": event.name, "arguments": event.arguments}
        usage = {"model": MODEL, "input_tokens": event.tokens[0], "output_tokens": event.tokens[1]}
        return {"call_id": call_id(event), "estimate": usage}

    def _report(self, event, answer, timed):
        report = self._question(event) | {"seconds": timed * (event.end - event.start), "queued_seconds": event.queued}
        if event.kind == "model":
            return report | {"usage": report.pop("estimate"), "text": event.result, "asked_tools": event.asked}
        said = {"error": event.result or True} if event.failed else {"result": event.result}
        return report | said | {"claim": answer["claim"], "probe": answer["probe"]}


class OtlpDriver:
    """An agent that only exports spans, to either host. It obeys nothing, so every call runs."""

    def __init__(self, server):
        self._server = server

    def play(self, script):
        sent = 0
        for request, events, operator in exports(script):
            self._server.export(request)
            sent += sum(event.kind != "end" for event in events)
            report = eventually(lambda calls=sent: self._report_with(script, calls))
            if operator:
                override(self._server, script, operator)
        if any(rule.startswith("service.") for _, rule, _ in script.expected.commands):  # a later stage triggers these
            report = eventually(lambda: (report := self._server.session(script.name))["commands"] and report)
        return outcome_of(report)

    def _report_with(self, script, calls):
        """On Kafka, spans are judged a moment after they were accepted."""
        report = self._server.session(script.name)
        return report and report["model_calls"] + report["tool_calls"] >= calls and report


class ReplayDriver:
    """`tripcoil replay`, run once over the spans of every script."""

    def __init__(self, policy_file, scripts):
        file = policy_file.with_name("spans.jsonl")
        file.write_text("".join(json.dumps(request) + "\n" for each in scripts for request, _, _ in exports(each)))
        self._reports = replay("--policy", policy_file, file)

    def play(self, script):
        return outcome_of(self._reports[script.name])


def call_id(event):
    return f"call-{event.number}"


def override(server, script, event):
    target = {"session": script.name}
    if event.name == "approve":
        staged = server.as_operator("/v1/approvals")["approvals"]
        target = {"approval": next(each["id"] for each in staged if each["claim"]["session"] == script.name)}
    server.override(event.name, **target, **event.arguments)


def outcome_of(report, refused=None, answered=None):
    """`answered` has the event at which each command was first an answer, for commands that name no call."""

    def number(command):
        if not (command["call_id"] or answered):
            return None
        return int(command["call_id"].removeprefix("call-")) if command["call_id"] else answered[command["id"]]

    commands = [
        entry(number(each), each["rule"], each["action"], each["shadow"])
        for each in report["commands"]
        if is_triggered(each["rule"], each["action"])
    ]
    return Outcome(commands, refused, {key: report[key] for key in TOTALS})


def exports(script):
    """OTLP requests in the GenAI conventions, each with its events and the override that follows it."""
    shift = time.time() - script.events[-1].end  # so that the story has just ended
    spans, events, prompts, began = [], [], dict(script.prompts), {}
    for event in script.events:
        if event.kind == "override":
            yield _request(script, spans), events, event
            spans, events = [], []
            continue
        start = began.setdefault((event.turn, event.agent), event.start)
        own, root = (_id(script.name, event.turn, agent) for agent in (event.agent, "main"))
        ids = _id(script.name, event.number), own
        if event.kind == "end":
            ids = own, "" if event.agent == "main" else root
        attributes = _attributes(event, prompts.pop(event.turn, None) if event.kind == "model" else None)
        attributes |= {"gen_ai.conversation.id": script.name, "gen_ai.agent.name": event.agent_name}
        span = {
            "traceId": _id(script.name, event.turn) * 2,
            "spanId": ids[0],
            "parentSpanId": ids[1],
            "name": f"{attributes['gen_ai.operation.name']} {event.name}",
            "startTimeUnixNano": str(int(((start if event.kind == "end" else event.start) + shift) * 1e9)),
            "endTimeUnixNano": str(int((event.end + shift) * 1e9)),
            "attributes": _key_values(attributes),
            "status": {"code": 2} if event.failed else {},
        }
        spans.append(span)
        events.append(event)
    yield _request(script, spans), events, None


def _attributes(event, prompt):
    if event.kind == "end":
        return {"gen_ai.operation.name": "invoke_agent"}
    if event.kind == "tool":
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event.name,
            "gen_ai.tool.call.id": call_id(event),
            "gen_ai.tool.call.arguments": _text(event.arguments),
            "gen_ai.tool.call.result": _text(event.result),
            "tripcoil.queued_seconds": event.queued or None,
        }
    parts = [{"type": "text", "content": event.result}] if event.result else []
    parts += [{"type": "tool_call", "name": tool} for tool in event.asked]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": MODEL,
        "gen_ai.response.id": call_id(event),
        "gen_ai.usage.input_tokens": event.tokens[0],
        "gen_ai.usage.output_tokens": event.tokens[1],
        "gen_ai.input.messages": prompt and _text([{"role": "user", "parts": [{"type": "text", "content": prompt}]}]),
        "gen_ai.output.messages": _text([{"role": "assistant", "parts": parts}]),
    }


def _request(script, spans):
    resource = {"attributes": _key_values({"service.name": script.workflow})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "test"}, "spans": spans}]}]}


def _key_values(values):
    kinds = {int: "intValue", float: "doubleValue", str: "stringValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items() if value is not None]


def _text(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _id(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
