"""An agent with no Guard, which asks and reports over HTTP."""

from tests.support.parts import eventually
from tests.support.traffic import unique, words


class Agent:
    def __init__(self, server, workflow="agent", session=None, **names):
        self.server, self.session = server, session or unique()
        self.about = {"session": self.session, "workflow": workflow, **names}

    def check(self, tool=None, arguments=None, **more):
        return self.server.as_agent("/v1/check", {**self.about, "tool": tool, "arguments": arguments, **more})

    def report(self, tool=None, arguments=None, **more):
        """Returns once the server shows it: on Kafka, that is a moment after it was accepted."""
        before = self._calls()
        told = {
            "tool": tool,
            "arguments": arguments,
            "call_id": unique("call"),
            "result": None if "error" in more else words(8),
            **more,
        }
        self.server.as_agent("/v1/report", self.about | told)
        eventually(lambda: self._calls() > before)

    def answered(self, action, *call):
        return eventually(lambda: (answer := self.check(*call))["action"] == action and answer)

    def commands(self):
        return (self.server.session(self.session) or {"commands": []})["commands"]

    def _calls(self):
        report = self.server.session(self.session) or {}
        return sum(report.get(count, 0) for count in ("model_calls", "tool_calls", "refused_calls"))
