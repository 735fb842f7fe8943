from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from tests.frameworks.scripted_model import call
from tests.integrations.drivers import stop_of
from tripcoil.integrations.smolagents import guarded


def agent_of(tools, kind=ToolCallingAgent, **options):
    return kind([tool(each) for each in tools], OpenAIModel("gpt-4o"), verbosity_level=-1, max_steps=30, **options)


def build(guard, tools, stream=False, helper=None):
    managed = helper and [agent_of(helper, name="helper", description="A clerk.")]
    return guarded(agent_of(tools, stream_outputs=stream, managed_agents=managed), guard).run


def delegate(brief):
    return call("helper", task=brief)


def particular(stage):
    guard, code = stage.alone(), "<code>print(search_docs('tax'))</code>"
    with stage.model(lambda request: code) as model:
        stop_of(lambda: guarded(agent_of(stage.tools(guard), CodeAgent), guard).run("Find the tax rules."))
    assert stage.ran.pop("search_docs") <= 6 and len(model.requests) < 15

    twice = "<code>first = send_email('ann')\nfinal_answer(first == send_email(to='ann'))</code>"
    with stage.model([twice]):
        assert guarded(agent_of(stage.tools(guard), CodeAgent), guard).run("Remind Ann.") is True
    assert stage.ran.pop("send_email") == 1

    # smolagents answers prose with a parsing error and asks again.
    for kind in ToolCallingAgent, CodeAgent:
        with stage.model([]) as model:
            model.script = lambda request: "The tax rules are as I said."  # not made into a call of final_answer
            stop = stop_of(lambda kind=kind: guarded(agent_of([], kind), guard).run("Find the tax rules."))
        assert stop.command.rule == "monologue" and len(model.requests) < 15
    sums = [f"<code>total = {number} * 7</code>" for number in range(12)]
    with stage.model([*sums, "<code>final_answer(total)</code>"]):
        assert guarded(agent_of([], CodeAgent), guard).run("Work it out.") == 77

    # With the decorator alone, a stop ends the run too.
    search = call("search_docs", query="tax")
    for kind, reply in (ToolCallingAgent, search), (ToolCallingAgent, [search, search]), (CodeAgent, code):
        agent = agent_of([guard.tool(stage.tools(guard)[1])], kind)
        with stage.model(lambda request, reply=reply: reply) as model, guard.session(repr((kind, reply))):
            stop = stop_of(lambda agent=agent: agent.run("Find the tax rules."))
        assert len(model.requests) < 15

    with stage.model([call("refund", order="lost"), "Done."]):
        try:
            raise stop
        except type(stop):
            assert agent_of(stage.tools(guard)).run("Take over.") == "Done."
