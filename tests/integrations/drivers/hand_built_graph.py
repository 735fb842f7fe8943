from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Send
from openinference.instrumentation import using_session

from tests.frameworks.scripted_model import ScriptedModel, call
from tests.integrations.drivers import create_agent, stop_of
from tripcoil.integrations.langchain import GuardMiddleware

instrument = create_agent.instrument


class App(create_agent.App):
    def build(self, tools, name, checkpointer):
        guarded = GuardMiddleware(self.guard)
        graph = StateGraph(MessagesState)
        model = guarded.model(self.model, tools)
        graph.add_node("model", (lambda state: state["messages"]) | model | (lambda reply: {"messages": [reply]}))
        graph.add_node("tools", guarded.tool_node(tools, handle_tool_errors=True))
        graph.add_edge(START, "model")
        graph.add_conditional_edges("model", tools_condition)
        graph.add_edge("tools", "model")
        return graph.compile(checkpointer)


def particular(stage):
    """Subgraphs that run side by side are siblings in one turn: the same call in each is no loop, and one cap holds."""
    guard = stage.alone("{budgets: {steps: {hard: 8, action: block}}}")
    with ScriptedModel(lambda request: "Done." if request.results else call("search_docs", query="tax")) as model:
        app = App(guard, model.url, [], stage.session)
        graph = StateGraph(MessagesState).add_node("worker", app.build(stage.tools(guard), "worker", None))
        graph.add_conditional_edges(START, lambda state: [Send("worker", state)] * 10)
        graph.compile().invoke({"messages": [("user", "Look up tax.")]})
    assert stage.ran["search_docs"] == 8
    assert_a_model_is_guarded_outside_a_graph(stage)


def assert_a_model_is_guarded_outside_a_graph(stage):
    guard = stage.alone("{budgets: {model_calls: 2}}")
    with ScriptedModel(lambda request: "Done.") as model:
        guarded = GuardMiddleware(guard).model(App(guard, model.url, [], stage.session).model, stage.tools(guard))
        assert [guarded.invoke("Hello.").text for _ in range(3)] == ["Done."] * 3
        with guard.session(stage.session):
            assert stop_of(lambda: [guarded.invoke("Hello.") for _ in range(3)]).command.rule == "budget.model_calls"
        going_on, thread = [("user", "Hello."), ("assistant", "Well,")], {"configurable": {"thread_id": "t"}}
        stop_of(lambda: [guarded.invoke(going_on, thread) for _ in range(3)])
        with guard.session("another", tenant="b"):  # it shares the stopped thread's id, and nothing else
            assert guarded.invoke(going_on, thread).text == "Done."
        with using_session("a third"):
            assert guarded.invoke(going_on, thread).text == "Done."
    assert len(model.requests) == 3 + 2 + 2 + 1 + 1
