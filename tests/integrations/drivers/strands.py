from pydantic import BaseModel
from strands import Agent, tool
from strands.models.openai import OpenAIModel

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import MODEL, Ending, stopped
from tripcoil.integrations.strands import GuardPlugin


def instrument(provider):
    pass  # Strands traces to the global provider by itself


class App:
    def __init__(self, guard, url, tools, session, helper=None, metadata=None):
        def build(name, tools, **options):
            model = OpenAIModel(model_id=MODEL, client_args={"base_url": url})
            return Agent(model, tools=tools, name=name, plugins=[GuardPlugin(guard)], callback_handler=None, **options)

        tools = [tool(each) for each in tools]
        if helper:
            tools.append(build("helper", [tool(each) for each in helper]).as_tool(description="Ask the helper."))
        self.agent, self.result = (
            build("billing", tools, trace_attributes={"session.id": session, **(metadata or {})}),
            None,
        )

    def run(self, prompt, stream=False):  # it always streams
        try:
            self.result = self.agent(prompt)
        except tripcoil.Stopped as stop:
            return stopped(stop)
        if self.result.stop_reason == "interrupt":
            return Ending("paused", rule=self.result.interrupts[0].reason["tripcoil"]["rule"])
        return Ending("done", str(self.result).strip())

    def resume(self):
        answers = [{"interruptId": each.id, "response": "yes"} for each in self.result.interrupts]
        return self.run([{"interruptResponse": answer} for answer in answers])


def particular(stage):
    """A tool that the program calls directly is guarded too, in the same session as the model's calls."""
    guard = stage.alone()
    with ScriptedModel([call("send_email", to="ann"), "Done."]) as model:
        app = App(guard, model.url, stage.tools(guard), stage.session)
        app.agent.tool.send_email(to="ann")
        assert app.run("Remind Ann.").kind == "done"
    assert stage.ran["send_email"] == 1
    assert_a_structured_answer_is_no_tool_call(stage)


class Report(BaseModel):
    sent: bool


def assert_a_structured_answer_is_no_tool_call(stage):
    guard = stage.alone("{allowed_tools: [fetch_invoice], budgets: {steps: 1}}")
    with ScriptedModel([call("fetch_invoice", id="1"), call("Report", sent=True)]) as model:
        agent = App(guard, model.url, stage.tools(guard), stage.session).agent
        assert agent("Fetch 1.", structured_output_model=Report).structured_output.sent
