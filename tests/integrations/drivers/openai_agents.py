import asyncio

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    RunConfig,
    Runner,
    function_tool,
    set_trace_processors,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import MODEL, Ending, stopped
from tripcoil.integrations.openai_agents import GuardedRunner


def instrument(provider):
    set_trace_processors([])  # so that nothing goes to OpenAI
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
    set_tracing_disabled(False)


class App:
    def __init__(self, guard, url, tools, session, helper=None, metadata=None):
        tools = [function_tool(tool) for tool in tools]
        if helper:
            child = Agent("helper", model=MODEL, tools=[function_tool(tool) for tool in helper])
            tools.append(child.as_tool("helper", "Ask the helper.", max_turns=99))
        self.agent, self.runner = Agent("billing", model=MODEL, tools=tools), GuardedRunner(guard)
        self.url, self.session, self.history, self.result = url, session, [], None
        self.metadata = metadata

    def run(self, prompt, stream=False):
        return self.start([*self.history, {"role": "user", "content": prompt}], stream)

    def resume(self):
        state = self.result.to_state()
        for interruption in self.result.interruptions:
            state.approve(interruption)
        return self.start(state, False)

    def start(self, given, stream):
        options = {"max_turns": 99, "run_config": RunConfig(model_provider=OpenAIProvider(base_url=self.url))}
        options["run_config"].trace_metadata = self.metadata
        try:
            with using_session(self.session):
                self.result = asyncio.run((self.stream if stream else self.runner.run)(self.agent, given, **options))
        except tripcoil.Stopped as stop:
            self.history = stop.messages
            return stopped(stop)
        if self.result.interruptions:
            return Ending("paused", rule=self.runner.pause_of(self.result.interruptions[0]).command.rule)
        self.history = self.result.to_input_list()
        return Ending("done", self.result.final_output)

    async def stream(self, *arguments, **options):
        result = self.runner.run_streamed(*arguments, **options)
        async for _ in result.stream_events():
            pass
        return result


def particular(stage):
    """A handoff is followed, a run with no session id resumes, and the SDK's own Runner is left alone."""
    guard = stage.alone("{tools: {refund: {approval: required}}}")
    with ScriptedModel([call("transfer_to_refunds"), call("refund", order="A-1"), "Done."] * 2) as model:
        llm, runner = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=model.url)), GuardedRunner(guard)
        refunds = Agent("refunds", model=llm, tools=[function_tool(tool) for tool in stage.tools(guard)])
        triage = Agent("triage", model=llm, handoffs=[refunds])
        result = runner.run_sync(triage, "Refund order A-1.")
        (interruption,), state = result.interruptions, result.to_state()
        guard.override("approve", approval=runner.pause_of(interruption).approval)
        state.approve(interruption)
        assert (runner.run_sync(triage, state).final_output, stage.ran["refund"]) == ("Done.", 1)
        assert (Runner.run_sync(triage, "Refund order A-1.").final_output, stage.ran["refund"]) == ("Done.", 2)
    assert_a_stop_on_a_final_tool_is_raised(stage)
    assert_only_idle_handoffs_are_stopped(stage)


def assert_a_stop_on_a_final_tool_is_raised(stage):
    guard = stage.alone("{budgets: {steps: 1}}")
    with ScriptedModel([call("search_docs", query="tax"), call("fetch_invoice", id="1")] * 2) as model:
        app = App(guard, model.url, stage.tools(guard), stage.session)
        app.agent.tool_use_behavior = {"stop_at_tool_names": ["fetch_invoice"]}
        assert [app.run("Fetch 1.", stream).kind for stream in (False, True)] == ["stopped"] * 2


def assert_only_idle_handoffs_are_stopped(stage):
    def pass_on(request):
        return next((call(name) for name in request.tools if name.startswith("transfer")), "Nobody can.")

    def play(script, stream):
        guard = stage.alone()
        with ScriptedModel(script) as model:
            app = App(guard, model.url, stage.tools(guard), stage.session)
            app.agent.handoffs = [Agent("sales", model=MODEL, tools=app.agent.tools, handoffs=[app.agent])]
            return app.run("Fetch the invoices.", stream), model.requests

    for stream in (False, True):
        ending, requests = play(pass_on, stream)
        assert (ending.kind, ending.text, len(requests) < 20) == ("stopped", "Nobody can.", True), ending
        assert "keeps coming back" in "".join(request.text for request in requests)
    names = ["sales", "billing"] * 6
    rounds = [(call("fetch_invoice", id=f"INV-{n}"), call(f"transfer_to_{to}")) for n, to in enumerate(names)]
    ending, requests = play([*(each for round in rounds for each in round), "Done."], False)
    assert ending.text == "Done."
    assert not any("[tripcoil]" in request.text for request in requests)
