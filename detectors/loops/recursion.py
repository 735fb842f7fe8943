"""One brief handed down a chain or a tree of agents, none of which repeats itself, or handed out again and again."""

from tripcoil.detectors.loops.detector import Finding, Scene

TREE_PER_CHAIN = 3  # a tree may pass a brief on this many times as often as a chain


class Recursion:
    rule = "recursion"

    def inspect(self, scene: Scene) -> Finding | None:
        agent, state = scene.agent, scene.state
        if scene.delegation is None:
            return None
        if agent.depth == 0 or agent.chain < 2:
            return _entered_again(scene)
        # A call that waits for its sub-agent is seen only when that ends, so the model's request is judged too.
        allowed = scene.settings.same_briefs
        return Finding(
            max(agent.chain / allowed, state.passed_on / (allowed * TREE_PER_CHAIN)),
            f"one brief was handed on unchanged among {state.fan_out} agents, down to depth {agent.depth}",
            "This task has been handed down to you unchanged. Do it yourself rather than delegate it again.",
            {"chain": agent.chain, "depth": agent.depth, "agents": state.fan_out},
            everyone=True,
        )


def _entered_again(scene: Scene) -> Finding | None:
    """Each new sub-agent finds everything new, and reports in its own words, so only the brief shows the loop."""
    mark = scene.mark
    if mark is None or not scene.content.wordy:
        return None
    since = scene.state.changed
    if scene.state.fan_out == 1:  # no sub-agent was seen, so the agent's own progress tells
        others = (each.end for each in scene.agent.trail if each.subject != mark.subject and each.why.is_progress)
        since = max(others, default=since)
    times = len({each.batch for each in scene.agent.trail if each.subject == mark.subject and each.end > since})
    if times < 2:
        return None
    return Finding(
        times / scene.settings.same_answers,
        f"{scene.call} gave out the same brief {times} times, and nothing was changed",
        f"You have delegated this same task {times} times. Use the reports that you have, or change the brief.",
        {"attempts": times},
    )
