from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from tests.integrations.drivers import create_agent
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
