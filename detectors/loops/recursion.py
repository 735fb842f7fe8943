"""One brief handed down a chain or a tree of agents, none of which repeats itself."""

from tripcoil.detectors.loops.agents import same_brief
from tripcoil.detectors.loops.detector import Finding, Scene

_TREE_PER_CHAIN = 3  # a tree may pass a brief on this many times as often as a chain


class Recursion:
    rule = "recursion"

    def inspect(self, scene: Scene) -> Finding | None:
        agent, state = scene.agent, scene.state
        if scene.delegation is None or agent.depth == 0:
            return None
        # A call that waits for its sub-agent is seen only when that ends, so the model's request is judged too.
        if agent.chain < 2 and not (scene.mark and same_brief(scene.mark.terms, agent.brief)):
            return None
        allowed = scene.settings.same_briefs
        return Finding(
            max(agent.chain / allowed, state.passed_on / (allowed * _TREE_PER_CHAIN)),
            f"one brief was handed on unchanged among {state.fan_out} agents, down to depth {agent.depth}",
            "This task has been handed down to you unchanged. Do it yourself rather than delegate it again.",
            {"chain": agent.chain, "depth": agent.depth, "agents": state.fan_out, "brief": agent.brief_text},
            everyone=True,
        )
