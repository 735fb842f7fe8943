from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import tripcoil
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import MODEL, Ending, stop_of, stopped
from tripcoil.integrations.pydantic_ai import GuardCapability


def instrument(provider):
    Agent.instrument_all()


class ShowErrors(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, error, **call):
        if isinstance(error, tripcoil.Tripped):
            raise error
        return f"Error: {error}"


async def drain(ctx, events):
    async for _ in events:
        pass


class App:
    def __init__(self, guard, url, tools, session, helper=None, metadata=None):
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url))
        if helper:
            child = Agent(model, name="helper", tools=helper, capabilities=[GuardCapability(guard)])

            async def helper(request: str) -> str:
                """Ask the helper."""
                return (await child.run(request)).output

            tools = [*tools, helper]
        capabilities, outputs = [GuardCapability(guard), ShowErrors()], [str, DeferredToolRequests]
        self.agent = Agent(
            model, name="billing", tools=tools, capabilities=capabilities, output_type=outputs, metadata=metadata
        )
        self.session, self.history, self.deferred = session, [], None

    def run(self, prompt, stream=False, **options):
        options |= {"event_stream_handler": drain if stream else None, "usage_limits": UsageLimits(request_limit=99)}
        try:
            result = self.agent.run_sync(prompt, conversation_id=self.session, message_history=self.history, **options)
        except tripcoil.Stopped as stop:
            self.history = stop.messages
            return stopped(stop)
        self.history = result.all_messages()
        if isinstance(result.output, DeferredToolRequests):
            self.deferred = result.output
            return Ending("paused", rule=next(iter(result.output.metadata.values()))["tripcoil"]["rule"])
        return Ending("done", result.output)

    def resume(self):
        approvals = {call.tool_call_id: True for call in self.deferred.approvals}
        return self.run(None, deferred_tool_results=DeferredToolResults(approvals=approvals))


def particular(stage):
    """An agent that cannot return deferred calls ends with the pause itself."""
    guard = stage.alone("{tools: {refund: {approval: required}}}")
    with ScriptedModel([call("refund", order="A-1")]) as model:
        llm = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=model.url))
        try:
            Agent(llm, tools=stage.tools(guard), capabilities=[GuardCapability(guard)]).run_sync("Refund order A-1.")
        except tripcoil.Paused as pause:
            guard.override("approve", approval=pause.approval)
        else:
            raise AssertionError("the run was not paused")
    assert_a_fallback_model_is_degraded(stage)
    assert_no_stop_ends_as_a_success(stage)
    assert_a_run_context_is_no_argument(stage)


def assert_a_fallback_model_is_degraded(stage):
    guard = stage.alone("{budgets: {steps: {soft: 1}}, degrade: {model: gpt-4o-mini}}")
    with ScriptedModel([call("fetch_invoice", id="1"), call("fetch_invoice", id="2"), "Done."]) as model:
        llm = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=model.url))
        Agent(FallbackModel(llm, llm), tools=stage.tools(guard), capabilities=[GuardCapability(guard)]).run_sync("Go.")
    assert model.requests[-1].model == "gpt-4o-mini"


def assert_no_stop_ends_as_a_success(stage):
    guard, (first, second) = stage.alone("{budgets: {steps: 1}}"), (call("fetch_invoice", id=id) for id in "12")
    with ScriptedModel([first, second, "So far.", first, [second, call("final_result", response=1)]]) as model:
        llm = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=model.url))
        agent = Agent(llm, tools=stage.tools(guard), capabilities=[GuardCapability(guard)], end_strategy="exhaustive")
        assert stop_of(lambda: agent.run_stream_sync("Go.").get_output()).answer == "So far."
        assert stop_of(lambda: agent.run_sync("Go.", output_type=int)).command.rule == "budget.steps"


def assert_a_run_context_is_no_argument(stage):
    """Here with no adapter, where the decorator alone sees the arguments."""
    guard, sent = stage.alone(), []

    @guard.tool(risk="R3")
    async def notify(run: RunContext, to: str) -> None:
        sent.append(to)

    with ScriptedModel([call("notify", to=to) for to in "aab"] + ["Done."]) as model, guard.session("s"):
        Agent(OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=model.url)), tools=[notify]).run_sync("Go.")
    assert sent == ["a", "b"]
